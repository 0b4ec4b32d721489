"""The benchmarks run, and their baseline computes what the stages do. Nothing here judges a time."""

import os
import re
import sys

import numpy as np
import pytest

from tests.helpers.programs import ROOT
from tests.helpers.project import run_command
from tests.helpers.videos import write_video

pytestmark = pytest.mark.slow


def benchmark(module, *arguments):
    done = run_command([sys.executable, "-m", module, *arguments], env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert done.returncode == 0, done.stderr
    return done


def test_the_stages_give_the_baselines_features(tmp_path):
    coarse = np.random.default_rng(0).integers(256, size=(16, 6, 8, 3), dtype=np.uint8)
    write_video(tmp_path / "clips/a.avi", coarse.repeat(16, axis=1).repeat(16, axis=2), rate=32)
    sizes = ["--clips=2", "--feature-clips=1", "--blanks=2"]
    lines = benchmark("benchmarks", "--source=clips", "--device=cpu", "--scratch=.", *sizes).stdout.splitlines()
    cosines = [float(line.split("x ")[1].split()[0]) for line in lines if line.startswith(("VGG", "C3D"))]
    assert len(cosines) == 2
    assert min(cosines) > 0.99
    assert lines[-1].startswith("In all")


def test_the_scale_benchmark_ends_in_a_run_with_nothing_to_do():
    done = benchmark("benchmarks.scale", "scale", "--clips=40", "--no-decoding")
    assert done.stderr.endswith("Nothing to run: every stage is cached.\n")


def test_the_memory_benchmark_measures_its_five_runs():
    assert benchmark("benchmarks.memory", "memory", "--blanks=60", "--answers=5").stdout.count("at most") == 5


def test_the_cpu_benchmark_gives_each_row_beside_its_baseline(shapes, language_model, siglip):
    data = [
        f"--data-annotations={shapes}/annotations",
        f"--data-videos={shapes}/videos",
        f"--lm-model={language_model}",
    ]
    tiny = ["--temporal-backbone=timm/test_resnet", "--temporal-weights=random", "--temporal-size=32"]
    both = [*tiny, *(flag.replace("temporal", "spatial") for flag in tiny)]
    names = ["zero-shot", "small-videos", "another-question", "lm-training"]
    rows = benchmark("benchmarks.cpu", *data, *both, *(f"--only={name}" for name in names)).stdout.splitlines()[1:]
    more = [f"--spatial-backbone={siglip}", "--only=siglip", "--only=int8"]
    rows += benchmark("benchmarks.cpu", *data, *more).stdout.splitlines()[1:]
    assert [row.split()[0] for row in rows if re.search(r" \d+\.\d\dx ", row)] == [*names, "siglip", "int8"]


def test_the_zero_shot_benchmark_times_both(shapes, language_model, siglip, smolvlm, tmp_path):
    rows = (f"{path},the _____ moves,circle" for path in sorted(shapes.rglob("*.avi")))
    (tmp_path / "blanks.csv").write_text("\n".join(["video,sentence,answer", *rows]))
    models = [f"--lm-model={language_model}", f"--spatial-backbone={siglip}", f"--vlm-model={smolvlm}"]
    printed = benchmark("benchmarks.zero_shot", "blanks.csv", "--clips=2", *models).stdout
    assert (printed.count("for 2 clips"), "times as fast" in printed) == (2, True)
