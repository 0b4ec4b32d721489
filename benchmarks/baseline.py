"""The straightforward script that the stages are measured against. It shares no code with `extractors`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

from models.networks.components import Steps, Text
from models.networks.network import Network


class Clips(torch.utils.data.Dataset[tuple[Tensor, Tensor]]):
    """Key frames (T, 3, 448, 448) and shots (S, 3, 16, 112, 112), uint8 RGB."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        import decord

        reader = decord.VideoReader(str(self.paths[index]), width=448, height=448, num_threads=1)
        frames = torch.from_numpy(np.stack([reader.next().asnumpy() for _ in range(len(reader))])).permute(0, 3, 1, 2)
        key_frames = frames[(np.arange(0, len(frames), reader.get_avg_fps() / 2) + 1e-3).astype(int)]
        small = functional.interpolate(frames, (128, 171), mode="bilinear", antialias=True)[..., 8:120, 29:141]
        runs = small[: len(small) // 16 * 16].unflatten(0, (-1, 16)).transpose(1, 2)
        return key_frames, runs[np.linspace(0, len(runs) - 1, min(10, len(runs))).round().astype(int)]


def decode(paths: Sequence[Path], cores: int) -> Iterator[tuple[Tensor, Tensor]]:
    return iter(torch.utils.data.DataLoader(Clips(paths), batch_size=None, num_workers=cores))


def _seeded(model: nn.Module) -> nn.Module:
    torch.manual_seed(0)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Conv3d | nn.Linear):
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
    return model.eval().requires_grad_(False)


def vgg19() -> nn.Module:
    return _seeded(torchvision.models.vgg19(init_weights=False))


def c3d() -> nn.Module:
    """With the layer names, and so the input, of the jfzhang95 layout."""
    layers: list[nn.Module] = []
    channels = 3
    for block, widths in enumerate([(64,), (128,), (256, 256), (512, 512), (512, 512)]):
        for width in widths:
            layers += [nn.Conv3d(channels, width, 3, padding=1), nn.ReLU()]
            channels = width
        layers.append(nn.MaxPool3d((1, 2, 2) if block == 0 else 2, padding=(0, 1, 1) if block == 4 else 0))
    classifier = nn.Sequential(nn.Linear(8192, 4096), nn.ReLU(), nn.Dropout(), nn.Linear(4096, 4096))
    return _seeded(nn.ModuleDict({"features": nn.Sequential(*layers), "classifier": classifier}))


def pool5(model: nn.Module, key_frames: Tensor) -> Tensor:
    """(196, 512), max-pooled over the clip."""
    x = torchvision.transforms.functional.normalize(key_frames / 255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    return model.get_submodule("features")(x).amax(0).flatten(1).T


def fc6(model: nn.Module, shots: Tensor) -> Tensor:
    x = shots.flip(1) - torch.tensor([90.0, 98.0, 102.0], device=shots.device).view(3, 1, 1, 1)
    return model.get_submodule("classifier.0")(model.get_submodule("features")(x).flatten(1)).relu()


def train_epoch(network: Network, text: Text, clips: Tensor, video: dict[str, Steps], labels: Tensor) -> float:
    """Eager float32 steps at batch 64, gathered on the host. Returns the last loss."""
    device = network.temperature.device
    optimizer = torch.optim.AdamW(network.parameters(), 2e-3)
    for rows in torch.randperm(len(labels)).split(64):
        batch = {name: value[rows].to(device) for name, value in text.items()}
        features = {name: Steps(*(part[clips[rows]].to(device) for part in stream)) for name, stream in video.items()}
        loss = functional.cross_entropy(network(batch, features).scores_BV, labels[rows].to(device))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
    return loss.item()
