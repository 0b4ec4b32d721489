import h5py
import numpy as np
import pytest
import torch
from torch import nn

from extractors import ExtractorError, SpatialConfig, TemporalConfig
from extractors.backbones import load_backbone
from extractors.backbones.base import Backbone, Features
from extractors.backbones.batch_runner import Batch, BatchRunner
from extractors.backbones.convolutions import ConvReluStack
from extractors.extraction import estimate_features, extract_shard
from extractors.stores.feature_store import FeatureStore
from extractors.stores.frame_store import write_frames
from extractors.stores.views import ViewReader
from extractors.streams import stream_of
from extractors.video import images
from extractors.video.messages import Picture
from extractors.video.sampling import PictureKind, Slot
from vfib_common.guard import Guard, guarding

COUNTS = {"a": 5, "b": 1, "c": 3}
TINY = {"backbone": "timm/test_resnet", "weights": "random", "size": 64}


@pytest.fixture(scope="module")
def pictures():
    """Smooth, so that JPEG decoders agree on them."""
    torch.manual_seed(0)

    def draw(height, width):
        values = nn.functional.interpolate(torch.rand(1, 3, 7, 7), (height, width), mode="bilinear")
        return images.encode((255 * values[0]).byte().permute(1, 2, 0).numpy(), "jpeg")

    slots = [Slot(name, kind, at / 2) for name, count in COUNTS.items() for kind in PictureKind for at in range(count)]
    return [Picture(slot, draw(16 * 112, 112) if slot.kind == PictureKind.SHOT else draw(448, 448)) for slot in slots]


@pytest.fixture
def frames(pictures, tmp_path):
    write_frames(tmp_path / "frames.h5", [(None, picture) for picture in reversed(pictures)])
    return tmp_path / "frames.h5"


def extract(frames, config, batch_size=4, name="features.h5", **options):
    with BatchRunner(load_backbone(config), **options) as runner:
        runner.batch_size = batch_size
        extract_shard(runner, frames, frames.with_name(name), kind=stream_of(config).source)
    return FeatureStore([frames.with_name(name)])


def test_batches_that_span_clips_give_each_clip_its_own_maximum(frames, pictures):
    store, backbone = extract(frames, SpatialConfig(**TINY), cores=2), load_backbone(SpatialConfig(**TINY))
    for clip_id, count in COUNTS.items():
        own = [
            images.decode(data)
            for slot, data in pictures
            if slot.clip_id == clip_id and slot.kind == PictureKind.KEY_FRAME
        ]
        vectors, grids = backbone(torch.from_numpy(np.stack(own)).permute(0, 3, 1, 2))
        np.testing.assert_allclose(store.grid(clip_id), grids.amax(0), rtol=2e-3, atol=1e-4)
        np.testing.assert_allclose(store.vectors(clip_id), vectors, rtol=2e-3, atol=1e-4)
        assert store.times(clip_id).tolist() == [at / 2 for at in range(count)]


def test_extracting_only_the_pictures_that_a_view_reads_gives_the_same_vectors(frames):
    whole = extract(frames, SpatialConfig(**TINY))
    with BatchRunner(load_backbone(SpatialConfig(**TINY))) as runner:
        extract_shard(runner, frames, frames.with_name("few.h5"), kind=PictureKind.KEY_FRAME, max_pictures=3)
    few = FeatureStore([frames.with_name("few.h5")])
    assert [few.times(clip_id).tolist() for clip_id in COUNTS] == [[0, 1, 2], [0], [0, 0.5, 1]]
    np.testing.assert_allclose(few.vectors("a"), whole.vectors("a")[::2], rtol=2e-3, atol=1e-4)


def test_under_the_control_one_frame_each_clips_picture_goes_through_the_backbone_once(frames):
    whole, backbone, seen = extract(frames, SpatialConfig(**TINY)), load_backbone(SpatialConfig(**TINY)), []
    backbone.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    with guarding(Guard(enabled=False)), BatchRunner(backbone) as runner:
        runner.batch_size = 2
        extract_shard(runner, frames, frames.with_name("still.h5"), kind=PictureKind.KEY_FRAME, control="one-frame")
    still = FeatureStore([frames.with_name("still.h5")])
    assert seen == [2, 1]
    for clip_id, count in COUNTS.items():
        expected = whole.vectors(clip_id)[[count // 2] * count]
        np.testing.assert_allclose(still.vectors(clip_id), expected, rtol=2e-3, atol=1e-4)


def test_progress_counts_a_clip_when_its_last_frame_is_done(frames):
    counts = []
    with BatchRunner(load_backbone(SpatialConfig(**TINY))) as runner:
        runner.batch_size = 4
        extract_shard(
            runner, frames, frames.with_name("features.h5"), kind=PictureKind.KEY_FRAME, advance=counts.append
        )
    assert counts == [0, 2, 1]


def test_shots_are_padded_to_ten_and_a_clip_without_features_has_none(frames):
    values, counts = ViewReader(extract(frames, TemporalConfig(**TINY)), "shots").read(["c", "lost", "b"])
    assert counts.tolist() == [3, 0, 1]
    assert values.any(axis=2).tolist() == [[at < count for at in range(10)] for count in counts]


def test_the_disk_estimate_is_the_size_of_the_arrays(frames):
    store = extract(frames, SpatialConfig(**TINY))
    with BatchRunner(load_backbone(SpatialConfig(**TINY))) as runner:
        estimate = estimate_features(runner, [frames], kind=PictureKind.KEY_FRAME)
    assert estimate == sum(store.grid(clip_id).nbytes + store.vectors(clip_id).nbytes for clip_id in COUNTS)


def test_a_store_that_is_cut_or_newer_is_never_read_as_zeros(frames):
    store, path = extract(frames, SpatialConfig(**TINY)), frames.with_name("features.h5")
    with h5py.File(path, "r+") as file:
        file.attrs["format"] = 2
    with pytest.raises(ExtractorError, match="newer vfib"):
        FeatureStore([path])
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(ExtractorError, match="changed while it was being read"):
        store.grid("c")
    with pytest.raises(ExtractorError, match="cannot be read"):
        FeatureStore([path])


class Amplifier(Backbone):
    """Multiplies by each gain in turn, and runs out of memory above `capacity` pictures."""

    pixels_per_picture = 448 * 448 // 4

    def __init__(self, gains, capacity=100):
        super().__init__()
        layers = [nn.Conv2d(3, 3, 1) for _ in gains]
        for layer, gain in zip(layers, gains, strict=True):
            layer.weight.data, layer.bias.data = gain * torch.eye(3)[..., None, None], torch.zeros(3)
        self.stack, self.capacity = ConvReluStack(layers, 255), capacity

    def forward(self, pixels):
        if len(pixels) > self.capacity:
            raise torch.OutOfMemoryError
        return Features(self.stack(pixels.to(self.stack.layers[0].weight.dtype)).amax((2, 3)))


def run_on_greys(backbone, levels, **options):
    batch = Batch(
        [images.encode(np.full((8, 8, 3), level, np.uint8), "lossless") for level in levels], np.zeros(len(levels), int)
    )
    with BatchRunner(backbone, **options) as runner:
        list(
            runner.run([Batch([images.encode(np.ones((8, 8, 3), np.uint8), "lossless")], np.zeros(1, int))])
        )  # the guard's
        (result,) = runner.run([batch])
    return result.vectors[:, 0].tolist()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_an_overflow_in_half_precision_is_redone_in_float32_or_refused(device):
    assert run_on_greys(Amplifier([1024, 1 / 1024]), [1, 200, 3], half=True, device=device) == [1, 200, 3]
    with pytest.raises(ExtractorError, match="do not fit float16"):
        run_on_greys(Amplifier([1024]), [1, 200], half=True, device=device)


def test_running_out_of_memory_halves_the_batch():
    assert run_on_greys(Amplifier([1], capacity=2), range(7), half=True) == list(range(7))
    with pytest.raises(ExtractorError, match="too little free memory"):
        run_on_greys(Amplifier([1], capacity=0), [1])


@pytest.mark.gpu
@pytest.mark.parametrize(
    "config", [SpatialConfig(weights="random"), TemporalConfig(weights="random"), SpatialConfig(**TINY)], ids=str
)
def test_the_tuned_gpu_path_gives_the_cpus_features(config, frames):
    on_gpu, on_cpu = extract(frames, config, name="gpu.h5", device="cuda:0"), extract(frames, config, cores=8)
    for clip_id in COUNTS:
        found, expected = (store.vectors(clip_id).astype(float) for store in (on_gpu, on_cpu))
        assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.gpu
def test_overlapping_batches_on_a_gpu_do_not_disturb_each_other(pictures):
    key_frames = [data for slot, data in pictures if slot.kind == PictureKind.KEY_FRAME] * 7
    batches = [Batch(key_frames[at % 9 :][:48], np.zeros(48, int)) for at in range(90)]
    with BatchRunner(load_backbone(SpatialConfig(weights="random")), "cuda:0") as runner:
        alone = [next(runner.run([batch])).vectors.astype(float) for batch in batches[:9]]
        for at, result in enumerate(runner.run(batches)):
            np.testing.assert_allclose(result.vectors, alone[at % 9], atol=0.01 * alone[at % 9].max())
