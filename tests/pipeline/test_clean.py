import json
import os
import shutil

import pytest

from pipeline.caching.atomic_files import write_json
from pipeline.runs import cache_usage
from pipeline.runs.building import execute
from pipeline.runs.run import Run
from tests.helpers.videos import write_numbered


def files(project):
    return {path for path in project.work.rglob("*") if path.is_file()}


def run_id(project):
    return project.results.resolve().name


def test_by_default_only_leftovers_go_and_only_with_yes(finished):
    finished.run("Evaluate", spatial_size=96)
    (features := finished.stored("ExtractSpatial", "features.h5")[0]).with_name("my notes.txt").write_text("mine")
    before = files(finished)
    (leftover := features.with_name(".draft-0123")).mkdir()
    (leftover / "features.h5").write_bytes(bytes(5000))
    listed = finished.vfib("clean").splitlines()
    assert listed[1].split()[:4] == ["ExtractSpatial", "1", "5.00kB", "0"]
    assert leftover.exists()
    finished.vfib("clean", "--yes", spatial_size=32)  # whatever flags come with it
    assert files(finished) == before


def test_a_named_run_goes_with_what_only_it_uses(finished):
    kept = finished.records()
    finished.run(temporal_size=96)
    (new,) = {path.parent for path in finished.stored("Train", "record.json")} - {
        finished.cache / name for name in kept
    }
    (new / "my notes.txt").write_text("mine")
    finished.vfib("clean", "--run", run_id(finished), "--yes")
    assert finished.records() == kept
    assert [path.name for path in new.iterdir()] == ["my notes.txt"]
    assert finished.run() == {}


def test_an_abandoned_run_is_listed_and_can_be_named(fresh):
    run = Run(fresh.settings(), "RunAll")
    execute(run, run.sentences)
    assert fresh.vfib("runs").splitlines()[1].split()[::3][:2] == [run.id, "unfinished"]
    fresh.vfib("clean", "--run", run.id, "--yes")
    assert not fresh.records()


def test_frames_go_only_when_named_and_invalidate_nothing(finished):
    frames = finished.stored("DecodeClips", "frames.h5")
    finished.vfib("clean", "--run", run_id(finished))
    assert all(path.exists() for path in frames)
    finished.vfib("clean", "--frames", "--yes")
    assert not any(path.exists() for path in frames)
    assert finished.run() == {}
    assert finished.run("DecodeClips") == {"DecodeClips": len(frames)}
    assert finished.run() == {}


def test_a_run_of_another_work_folder_keeps_its_outputs_in_a_shared_cache(finished, tmp_path):
    finished.run(run_workdir=tmp_path / "other", run_cachedir=finished.cache)
    before = finished.records()
    finished.vfib("clean", "--run", run_id(finished), "--yes")
    assert finished.records() == before


def test_work_folders_that_link_to_one_cache_keep_each_others_outputs(finished, tmp_path):
    shutil.move(finished.cache, tmp_path / "common")
    shutil.rmtree(tmp_path / "common/runs")
    for work in (tmp_path / "other", finished.work):
        work.mkdir(exist_ok=True)
        (work / "cache").symlink_to(tmp_path / "common")
        finished.run(run_workdir=work)
    before = finished.records()
    assert f"another work folder uses: {tmp_path / 'other'}" in finished.vfib(
        "clean", "--run", run_id(finished), "--yes"
    )
    assert finished.records() == before
    finished.vfib(
        "clean", "--run", (tmp_path / "other/results").resolve().name, "--yes", run_workdir=tmp_path / "other"
    )
    assert not finished.records()


def test_frames_that_another_work_folder_uses_stay(finished, tmp_path):
    finished.run("DecodeClips", run_workdir=tmp_path / "other", run_cachedir=finished.cache)
    frames = finished.stored("DecodeClips", "frames.h5")
    finished.vfib("clean", "--frames", "--yes", "--even-if-irreplaceable")
    assert finished.stored("DecodeClips", "frames.h5") == frames


def test_a_named_run_takes_the_frames_that_only_it_uses(finished):
    frames = finished.stored("DecodeClips", "frames.h5")
    finished.run("DecodeClips", decode_fps=3, run_name="faster")
    finished.vfib("clean", "--run", "faster", "--yes")
    assert finished.stored("DecodeClips", "frames.h5") == frames


def test_what_cannot_be_rebuilt_goes_only_when_asked_for_in_so_many_words(fresh, tmp_path):
    fresh.run("ExtractSpatial")
    write_numbered(fresh.videos()[0], 9)
    assert "Keeping 1 shard(s) of DecodeClips that cannot be rebuilt" in fresh.vfib("clean", "--frames", "--yes")
    assert len(fresh.stored("DecodeClips", "frames.h5")) == 1
    before = files(fresh)
    with pytest.raises(SystemExit, match=r"nothing was deleted.* ExtractSpatial that cannot be rebuilt"):
        fresh.vfib("clean", "--run", run_id(fresh), "--yes")
    assert "CANNOT BE REBUILT" in fresh.vfib("clean", "--run", run_id(fresh), "--even-if-irreplaceable")
    assert files(fresh) == before
    fresh.vfib("clean", "--run", run_id(fresh), "--even-if-irreplaceable", "--yes")
    assert not fresh.records()


def test_videos_that_have_moved_still_rebuild_their_frames(fresh, tmp_path):
    fresh.run("DecodeClips")
    shutil.move(fresh.data / "videos", tmp_path / "moved")
    assert "cannot be rebuilt" in fresh.vfib("clean", "--frames", "--yes")
    fresh.vfib("clean", "--frames", "--yes", data_videos=tmp_path / "moved")
    assert not fresh.stored("DecodeClips", "frames.h5")


def test_what_a_running_job_needs_stays(finished):
    with cache_usage.lease(Run(finished.settings(), "RunAll")):
        assert "Keeping all that run" in finished.vfib("clean", "--frames", "--yes")
        with pytest.raises(SystemExit, match="is running or submitted"):
            finished.vfib("clean", "--run", run_id(finished), "--yes")
    assert finished.stored("DecodeClips", "frames.h5")


def test_a_job_on_another_host_counts_until_its_heartbeat_stops(finished):
    write_json(lease := finished.cache / "leases/far.json", {"run": run_id(finished), "host": "elsewhere", "pid": 1})
    finished.vfib("clean", "--frames", "--yes")
    assert finished.stored("DecodeClips", "frames.h5")
    os.utime(lease, (0, 0))
    finished.vfib("clean", "--frames", "--yes")
    assert not finished.stored("DecodeClips", "frames.h5")


def test_a_damaged_or_missing_registry_deletes_nothing(finished):
    (entry,), before = finished.cache.glob("runs/*.json"), finished.records()
    entry.write_text(json.dumps({"uses": []})[:-3])
    with pytest.raises(SystemExit, match="is damaged"):
        finished.vfib("clean", "--yes")
    entry.unlink()
    entry.parent.rmdir()
    with pytest.raises(SystemExit, match="not a cache that records runs"):
        finished.vfib("clean", "--yes")
    assert finished.records() == before
