"""The backbones' fast paths beside their plain ones. On a CPU, with some that are wrong on purpose."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from extractors import ExtractorError, SpatialConfig
from extractors.backbones import batch_runner, load_backbone
from extractors.backbones.base import Backbone, Features
from extractors.backbones.batch_norms import fold_batch_norms, has_batch_norms
from extractors.backbones.batch_runner import Batch, BatchRunner
from extractors.backbones.guarded_backbone import (
    BFLOAT16_EXTRACTION,
    FOLDED_BATCH_NORMS,
    HALF_EXTRACTION,
    WINOGRAD,
    GuardedBackbone,
)
from extractors.backbones.pixels import GPU_JPEG, decode_on_cpu
from extractors.backbones.winograd import use_winograd
from extractors.video import images
from vfib_common.guard import MPS, Guard, guarding, tensor_error
from vfib_common.int8 import INTEGER_PRODUCTS

COARSE = np.random.default_rng(0).integers(256, size=(3, 7, 7, 3), dtype=np.uint8)
PICTURES = [images.encode(picture.repeat(64, 0).repeat(64, 1), "jpeg") for picture in COARSE]
PIXELS = decode_on_cpu(PICTURES)
VIT = {"backbone": "timm/test_vit", "weights": "random", "size": 64}


def vectors(backbone, **options):
    """Of a second batch, and the guard that judged the first."""
    with guarding() as guard, BatchRunner(backbone, **options) as runner:
        *_, result = runner.run([Batch(PICTURES, np.arange(3))] * 2)
    return torch.from_numpy(result.vectors), guard


class MeanColour(Backbone):
    def __init__(self, in_half=lambda values: values):
        super().__init__()
        self.gain, self._in_half = nn.Parameter(torch.ones(())), in_half

    def forward(self, pixels):
        values = pixels.float().mean((2, 3))
        return Features(self._in_half(values) if self.gain.dtype == torch.float16 else values)


@pytest.mark.parametrize(
    ("in_half", "problem"),
    [
        (lambda values: values.flip(0), "it differs by"),
        (lambda values: values * torch.nan, "it differs by inf"),
        (lambda values: values[9], "it fails (index 9"),
    ],
)
def test_float16_that_is_wrong_or_fails_gives_way_to_float32(in_half, problem, capsys):
    found, guard = vectors(MeanColour(in_half), half=True)
    assert torch.equal(found, vectors(MeanColour())[0])
    assert guard.verdicts[HALF_EXTRACTION].problem.startswith(problem)
    assert capsys.readouterr().err.count("warning: not using fused float16 extraction") == 1


@pytest.mark.skipif(torch.backends.mps.is_available(), reason="needs a machine where mps fails")
def test_apples_gpu_gives_way_to_the_cpu_if_it_fails():
    found, guard = vectors(MeanColour(), device="mps")
    assert torch.equal(found, vectors(MeanColour())[0])
    assert guard.has_refused(MPS)


@pytest.mark.parametrize("is_wrong", [False, True])
def test_jpeg_from_the_gpu_is_used_only_if_it_gives_the_cpus_pixels(is_wrong, monkeypatch):
    decoded = PIXELS.flip(1) if is_wrong else PIXELS.clone()
    monkeypatch.setattr(batch_runner, "decode_on_gpu", lambda *_: decoded)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, *_, **__: tensor)
    with guarding() as guard, BatchRunner(MeanColour()) as runner:
        runner.device = torch.device("cuda:0")
        pixels = runner._decode(PICTURES)
    assert torch.equal(pixels, PIXELS)
    assert guard.has_refused(GPU_JPEG) == is_wrong == (pixels is not decoded)


def test_folded_batch_norms_give_the_same_features(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    backbone = load_backbone(SpatialConfig(backbone="timm/resnet10t", weights="random", size=64))
    for module in (module for module in backbone.modules() if isinstance(module, nn.BatchNorm2d)):
        for values in (module.running_mean, module.running_var, module.weight, module.bias):
            values.uniform_(0.5, 1)
    found, guard = vectors(backbone)
    assert guard.verdicts[FOLDED_BATCH_NORMS].problem == ""
    assert tensor_error(found, backbone(PIXELS).vector) < 1e-3
    assert has_batch_norms(backbone)
    fold_batch_norms(backbone, PIXELS)
    assert not has_batch_norms(backbone)


class Shortcut(Backbone):
    """Uses a convolution's output twice, so its batch norm cannot be folded."""

    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)
        self.norm.running_var.fill_(9)

    def forward(self, pixels):
        maps = self.convolution(pixels.float())
        return Features((maps + self.norm(maps)).mean((2, 3)))


def test_a_folding_that_changes_the_features_is_not_used():
    backbone = Shortcut().eval().requires_grad_(False)
    found, guard = vectors(backbone)
    assert guard.has_refused(FOLDED_BATCH_NORMS)
    assert tensor_error(found, backbone(PIXELS).vector) < 1e-3


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_int8_gives_nearly_the_same_features(device):
    expected, _ = vectors(load_backbone(SpatialConfig(**VIT)))
    found, guard = vectors(load_backbone(SpatialConfig(**VIT, int8=True)), device=device)
    assert 0.002 < tensor_error(found, expected) < 0.05
    clips_sums = device == "cpu" and not any(on for name, on in torch.cpu.get_capabilities().items() if "vnni" in name)
    assert {path for path, verdict in guard.verdicts.items() if verdict.problem} <= {
        INTEGER_PRODUCTS if clips_sums else None
    }
    assert (INTEGER_PRODUCTS in guard.verdicts) == (device == "cpu")


def test_int8_features_depend_neither_on_the_batch_nor_on_the_kernel():
    backbone = load_backbone(SpatialConfig(**VIT, int8=True))
    with torch.inference_mode():
        together, alone = backbone(PIXELS).vector[:1], backbone(PIXELS[:1]).vector
        with guarding(Guard(enabled=False)):
            in_floats = GuardedBackbone(copy.deepcopy(backbone))(PIXELS[:1]).vector
    assert max(tensor_error(alone, together), tensor_error(in_floats, together)) < 0.01


@pytest.mark.parametrize("name", ["timm/test_resnet", "googlenet"])
def test_int8_is_refused_where_it_cannot_help(name):
    with pytest.raises(ExtractorError, match=r"not a transformer.*--spatial-int8"):
        load_backbone(SpatialConfig(backbone=name, weights="random", size=64, int8=True))


@pytest.mark.parametrize("config", [VIT, VIT | {"backbone": "timm/test_resnet"}, {"backbone": "hf"}])
def test_a_cpu_with_bfloat16_extracts_in_it(config, siglip, bfloat16_cpu):
    backbone = load_backbone(SpatialConfig(**({"backbone": f"hf/{siglip}"} if config["backbone"] == "hf" else config)))
    found, guard = vectors(backbone)
    assert list(guard.verdicts) == [BFLOAT16_EXTRACTION]
    assert not guard.has_refused(BFLOAT16_EXTRACTION)
    assert 1e-3 < tensor_error(found, backbone(PIXELS).vector) < 0.03


def test_when_bfloat16_is_refused_the_next_fast_path_is_taken(bfloat16_cpu):
    backbone = load_backbone(SpatialConfig(**VIT | {"backbone": "timm/test_resnet"}))
    backbone.model.conv1.register_forward_hook(lambda _, __, maps: -maps if maps.dtype == torch.bfloat16 else maps)
    found, guard = vectors(backbone)
    assert {path: bool(verdict.problem) for path, verdict in guard.verdicts.items()} == {
        BFLOAT16_EXTRACTION: True,
        FOLDED_BATCH_NORMS: False,
    }
    assert tensor_error(found, backbone(PIXELS).vector) < 1e-3


@pytest.mark.skipif(not torch._nnpack_available(), reason="needs a torch with NNPACK")
@pytest.mark.parametrize(
    "shape", [(1, 64, 31, 29), (5, 64, 13, 14), (2, 64, 5, 9, 10), (3, 64, 2, 12, 12), (1, 64, 4, 4)]
)
def test_winograd_gives_the_direct_convolutions_and_poolings(shape):
    convolution, pooling = (nn.Conv2d, nn.MaxPool2d) if len(shape) == 4 else (nn.Conv3d, nn.MaxPool3d)
    direct = nn.Sequential(convolution(64, 64, 3, padding=1), nn.ReLU(), convolution(64, 8, 3, padding=1), pooling(2))
    fast, maps = copy.deepcopy(direct.requires_grad_(False)), torch.randn(shape)
    use_winograd(fast)
    assert not any(isinstance(layer, convolution | pooling) for layer in fast)
    assert tensor_error(fast(maps), direct(maps)) < 1e-4


@pytest.mark.slow
@pytest.mark.skipif(not torch._nnpack_available(), reason="needs a torch with NNPACK")
@pytest.mark.parametrize(
    ("name", "cpu", "expected"),
    [
        ("resnet18", ["avx2"], WINOGRAD),
        ("resnet18", ["avx2", "avx512_f"], FOLDED_BATCH_NORMS),
        ("resnet26", ["avx2"], FOLDED_BATCH_NORMS),
    ],
)
def test_winograd_is_taken_only_where_it_pays(name, cpu, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(cpu, True))
    _, guard = vectors(load_backbone(SpatialConfig(backbone=f"timm/{name}", weights="random", size=96)))
    assert (list(guard.verdicts), guard.has_refused(expected)) == ([expected], False)
