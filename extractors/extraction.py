"""A shard of frames to a shard of features."""

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from extractors.backbones.batch_runner import Batch, BatchRunner
from extractors.controls import ONE_FRAME
from extractors.stores import hdf5
from extractors.stores.clip_pictures import ClipPictures
from extractors.stores.frame_store import FrameStore
from extractors.stores.views import evenly_spaced, middles
from extractors.streams import MAX_FRAME_STEPS
from extractors.video import images
from extractors.video.sampling import FLOW_SECONDS, PictureKind


def extract_shard(
    runner: BatchRunner,
    frames: Path,
    target: Path,
    *,
    kind: PictureKind,
    advance: Callable[[int], object] = lambda count: None,
    max_pictures: int | None = None,
    max_steps: int | None = None,
    control: str | None = None,
    only: Collection[str] | None = None,
    middle_pictures: int | None = None,
    steps_read: int = MAX_FRAME_STEPS,
) -> None:
    """Store a vector for each key frame or shot and, if the backbone gives grids, each clip's maximum (Eq. 7).

    Of a clip with more than `max_pictures`, only that many evenly spaced ones are extracted. `middle_pictures` takes
    the middle ones of that many equal stretches instead. `max_steps` is stored for the views. A `control` changes the
    pictures first, among the `steps_read` that a method gets in order. `only` names the clips to take.
    """
    with FrameStore(frames) as store, hdf5.create(target, "features") as file:
        entries = store.entries(kind)
        clip_ids = [clip_id for clip_id in store.clip_ids if only is None or clip_id in only]
        taken = [store.clip_ids.index(clip_id) for clip_id in clip_ids]
        entries = entries[np.isin(entries["clip"], taken)]
        entries["clip"] = np.searchsorted(taken, entries["clip"])
        read = _picture_reader(store, clip_ids, kind, control, partial(_seen_of, middle_pictures, steps_read))
        file.attrs.update({"max_steps": max_steps} if max_steps else {})
        by_clip = np.split(entries, np.flatnonzero(np.diff(entries["clip"])) + 1)
        if middle_pictures:
            entries = np.concatenate([rows[middles(len(rows), middle_pictures)] for rows in by_clip])
        elif max_pictures:
            entries = np.concatenate([evenly_spaced(rows, max_pictures) for rows in by_clip])
        hdf5.write_names(file, "clip_ids", clip_ids)
        file["counts"] = np.bincount(entries["clip"], minlength=len(clip_ids))
        file["times"] = entries["seconds"]
        copies = np.ones(len(entries), int)
        if control == ONE_FRAME:  # a clip's pictures are then all the same
            _, firsts, copies = np.unique(entries["clip"], return_index=True, return_counts=True)
            entries = entries[firsts]

        starts = range(0, len(entries), runner.batch_size)
        batches = (entries[start : start + runner.batch_size] for start in starts)
        gaps = _frame_seconds(store, clip_ids) if runner.reads_time and store.shots_are_lists else lambda rows: None
        results = runner.run(Batch(read(rows), rows["clip"], gaps(rows)) for rows in batches)
        ends_a_clip = np.diff(entries["clip"], append=-1)
        last_clip, last_grid, written = -1, np.zeros(()), 0
        for start, (vectors, clips, grids) in zip(starts, results, strict=True):
            if start == 0:  # contiguous datasets: a random row reads 30 times faster than from chunks
                file.create_dataset("vectors", (copies.sum(), vectors.shape[1]), "<f2")
                if grids is not None:
                    file.create_dataset("grids", (len(clip_ids), *grids.shape[1:]), "<f2")
            rows = vectors.repeat(copies[start : start + len(vectors)], 0)
            file["vectors"][written : written + len(rows)] = rows
            written += len(rows)
            if grids is not None:
                if clips[0] == last_clip:  # the clip began in the batch before
                    grids[0] = np.maximum(grids[0], last_grid)
                file["grids"][clips[0] : clips[-1] + 1] = grids
                last_grid = grids[-1]
            advance(int(np.count_nonzero(ends_a_clip[start : start + len(vectors)])))
            last_clip = int(clips[-1])


def _seen_of(middle_pictures: int | None, steps_read: int, count: int) -> np.ndarray:
    return evenly_spaced(middles(count, middle_pictures) if middle_pictures else np.arange(count), steps_read)


def _picture_reader(
    store: FrameStore,
    clip_ids: Sequence[str],
    kind: PictureKind,
    control: str | None,
    choose: Callable[[int], np.ndarray] = np.arange,
) -> Callable[[np.ndarray], Sequence[bytes | np.ndarray]]:
    """From index rows to their pictures. Those that are stored whole stay encoded, for the runner's threads."""
    if not (control or (kind == PictureKind.SHOT and store.shots_are_lists)):
        return store.read
    pictures_of = lru_cache(1)(lambda clip: ClipPictures(store, clip_ids[clip], kind, control, choose))

    def picture(clip: int, seconds: float) -> np.ndarray:
        return pictures_of(clip)[int(np.searchsorted(pictures_of(clip).times, seconds))]

    return lambda rows: list(map(picture, rows["clip"].tolist(), rows["seconds"]))


def _frame_seconds(store: FrameStore, clip_ids: Sequence[str]) -> Callable[[np.ndarray], np.ndarray]:
    """From shots' index rows to the mean time between their frames. A shot of one repeated frame has no motion."""
    times_of = lru_cache(1)(lambda clip: store.entries(PictureKind.KEY_FRAME, clip_id=clip_ids[clip])["seconds"])

    def gap(clip: int, listed: bytes) -> float:
        return float(np.diff(times_of(clip)[images.decode_frame_list(listed)]).mean()) or FLOW_SECONDS

    return lambda rows: np.array(list(map(gap, rows["clip"].tolist(), store.read(rows))))


def estimate_features(
    runner: BatchRunner, frames: Sequence[Path], *, kind: PictureKind, middle_pictures: int | None = None
) -> int:
    """The bytes that the features of these stores will take, from the output for a sample.

    The guard makes its comparison on that. On a CPU it is one picture, since the other cores wait meanwhile.
    """
    num_pictures = num_clips = 0
    sample: Sequence[bytes | np.ndarray] = []
    for path in frames:
        with FrameStore(path) as store:
            entries = store.entries(kind)
            num_pictures, num_clips = num_pictures + len(entries), num_clips + len(store.clip_ids)
            read = _picture_reader(store, store.clip_ids, kind, None)
            sample = sample or read(entries[: 1 if runner.device.type == "cpu" else runner.batch_size])
    if not sample:
        return 0
    num_pictures = min(num_pictures, num_clips * (middle_pictures or num_pictures))
    (result,) = runner.run([Batch(sample, np.zeros(len(sample), int))])
    return num_pictures * result.vectors[0].nbytes + (0 if result.grids is None else num_clips * result.grids.nbytes)
