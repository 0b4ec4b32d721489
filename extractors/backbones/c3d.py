"""C3D, trained on Sports-1M, up to fc6. Its weights are CC BY-NC 3.0 and are never bundled."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from extractors.backbones.base import Backbone, Features, Normalise, Split, split_chain, split_shots
from extractors.backbones.convolutions import ConvReluStack
from extractors.backbones.weights import load_strictly, randomise, read_weights
from extractors.config import TemporalConfig
from extractors.errors import ExtractorError
from extractors.video.sampling import SHOT_FRAMES, SHOT_SIDE

URL = "https://download.openmmlab.com/mmaction/recognition/c3d/c3d_sports1m_pretrain_20201016-dcc47ddc.pth"

_WIDTHS = {"1a": 64, "2a": 128, "3a": 256, "3b": 256, "4a": 512, "4b": 512, "5a": 512, "5b": 512}
_FC_WIDTH = 4096
_NAMES = (*(f"conv{block}" for block in _WIDTHS), "fc6", "fc7", "fc8")


class Layout(NamedTuple):
    """How one published file names the layers, and the input that its own loader gives them."""

    names: tuple[str, ...]
    channel_order: str
    mean: tuple[float, float, float]


LAYOUTS = {
    "mmaction": Layout((*(f"{name}.conv" for name in _NAMES[:8]), *_NAMES[8:]), "rgb", (104, 117, 128)),
    "DavideA": Layout(("conv1", "conv2", *_NAMES[2:]), "bgr", (90.25, 97.66, 101.41)),
    "jfzhang95": Layout(
        (*(f"features.{at}" for at in (0, 3, 6, 8, 11, 13, 16, 18)), *(f"classifier.{at}" for at in (0, 3, 6))),
        "bgr",
        (90, 98, 102),
    ),
}


class C3D(Backbone):
    """The vector is fc6 after its ReLU."""

    def __init__(self, layers: nn.ModuleDict, config: TemporalConfig, layout: Layout) -> None:
        super().__init__()
        bgr = (config.channel_order or layout.channel_order) == "bgr"
        self.normalise = Normalise(config.size, config.mean or layout.mean, (1, 1, 1), bgr=bgr)
        self.pixels_per_picture = SHOT_FRAMES * config.size**2
        pools = {name: nn.MaxPool3d(2) for name in ("conv2a", "conv3b", "conv4b")}
        pools["conv1a"] = nn.MaxPool3d((1, 2, 2))
        ceil = config.pool5 == "ceil"
        pools["conv5b"] = nn.MaxPool3d(2, ceil_mode=True) if ceil else nn.MaxPool3d(2, padding=(0, 1, 1))
        stack = [layer for name in _NAMES[:8] for layer in (layers[name], pools.get(name)) if layer is not None]
        self.to_pool5 = ConvReluStack(stack, self.normalise.bound)
        self.fc6 = layers["fc6"]
        self.classifier = nn.Sequential(layers["fc7"], nn.ReLU(), layers["fc8"]) if "fc8" in layers else None

    def _prepare(self, shots: Tensor) -> Tensor:
        frames = split_shots(shots)
        return self.normalise(frames.flatten(0, 1)).unflatten(0, frames.shape[:2]).transpose(1, 2)

    def forward(self, shots: Tensor) -> Features:
        return Features(self.fc6(self.to_pool5(self._prepare(shots)).flatten(1)).relu())

    def split(self, count: int, *, grid: bool, vector: bool) -> Split:
        """Five blocks and fc6."""
        fc6 = nn.Sequential(nn.Flatten(), self.fc6, nn.ReLU())
        return split_chain(
            lambda shots: self.to_pool5.prepare(self._prepare(shots)), self.to_pool5.blocks(), [fc6], count
        )

    def classify(self, vector: Tensor) -> Tensor | None:
        return None if self.classifier is None else self.classifier(vector)


def load_c3d(config: TemporalConfig) -> C3D:
    if config.weights == "random":
        layers = _layers(config, num_classes=None)
        randomise(layers)
        return C3D(layers, config, LAYOUTS["mmaction"])
    if config.size != SHOT_SIDE:
        raise ExtractorError(f"trained C3D weights need --temporal-size {SHOT_SIDE}, not {config.size}")
    state = read_weights(config, URL)
    layout = next((layout for layout in LAYOUTS.values() if f"{layout.names[0]}.weight" in state), None)
    if layout is None:
        raise ExtractorError(
            f"{config.weights} has none of the C3D layouts ({', '.join(LAYOUTS)}); check --temporal-weights"
        )
    renamed = {
        f"{theirs}.{part}": f"{ours}.{part}"
        for theirs, ours in zip(layout.names, _NAMES, strict=True)
        for part in ("weight", "bias")
    }
    state = {renamed.get(name, name): value for name, value in state.items()}
    layers = _layers(config, num_classes=len(state["fc8.weight"]) if "fc8.weight" in state else None)
    load_strictly(layers, state, config)
    return C3D(layers, config, layout)


def _layers(config: TemporalConfig, num_classes: int | None) -> nn.ModuleDict:
    before_pool5 = config.size // 16
    side = (before_pool5 + 1) // 2 if config.pool5 == "ceil" else before_pool5 // 2 + 1
    layers, channels = nn.ModuleDict(), 3
    with torch.device("meta"):
        for block, width in _WIDTHS.items():
            layers[f"conv{block}"], channels = nn.Conv3d(channels, width, 3, padding=1), width
        layers["fc6"] = nn.Linear(channels * side * side, _FC_WIDTH)
        layers["fc7"] = nn.Linear(_FC_WIDTH, _FC_WIDTH)
        if num_classes:
            layers["fc8"] = nn.Linear(_FC_WIDTH, num_classes)
    return layers
