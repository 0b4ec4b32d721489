"""torchvision's ImageNet models: VGG-19, which the paper uses, and GoogLeNet, which MovieFIB uses."""

import torch
from torch import Tensor, nn
from torchvision import models

from extractors.backbones.base import IMAGENET_MEAN, IMAGENET_STD, Features, ImageBackbone, Split, regions, split_chain
from extractors.backbones.convolutions import ConvReluStack
from extractors.backbones.weights import load_strictly, randomise, read_weights
from extractors.config import BackboneConfig


class Vgg19(ImageBackbone):
    """The grid is pool5. The vector is fc7 after its ReLU, from pool5 averaged down to 7x7."""

    def __init__(self, model: models.VGG, size: int) -> None:
        super().__init__(size, IMAGENET_MEAN, IMAGENET_STD)
        layers = (layer for layer in model.features if not isinstance(layer, nn.ReLU))
        self.to_pool5 = ConvReluStack(layers, self.normalise.bound)
        self.to_fc7 = nn.Sequential(model.avgpool, nn.Flatten(), *model.classifier[:5])
        self.fc8 = model.classifier[6]

    def forward(self, pixels: Tensor) -> Features:
        pool5 = self.to_pool5(self.normalise(pixels))
        return Features(self.to_fc7(pool5), regions(pool5))

    def classify(self, vector: Tensor) -> Tensor:
        return self.fc8(vector)

    def split(self, count: int, *, grid: bool, vector: bool) -> Split:
        """Five blocks, fc6 and fc7. Where both features are wanted, fc6 and fc7 come on top of the `count` blocks."""
        connected = [self.to_fc7[:4], self.to_fc7[5:]] if vector else []
        count += len(connected) if grid else 0
        return split_chain(
            lambda pixels: self.to_pool5.prepare(self.normalise(pixels)), self.to_pool5.blocks(), connected, count
        )


class GoogLeNet(ImageBackbone):
    """The grid is the last inception block, and the vector its mean."""

    def __init__(self, model: models.GoogLeNet, size: int) -> None:
        # These weights expect -1 to 1, which is what torchvision's `transform_input` undoes ImageNet's scaling to.
        super().__init__(size, (0.5,) * 3, (0.5,) * 3)
        blocks = (block for name, block in model.named_children() if name.startswith(("conv", "maxpool", "inception")))
        self.blocks = nn.Sequential(*blocks)
        self.fc = model.fc
        self.to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor) -> Features:
        grid = regions(self.blocks(self.prepare(pixels)))
        return Features(grid.mean(1), grid)

    def classify(self, vector: Tensor) -> Tensor:
        return self.fc(vector)

    def split(self, count: int, *, grid: bool, vector: bool) -> Split:
        """Each convolution or inception block is a stage, with the pooling after it."""
        stages: list[nn.Module] = []
        for block in self.blocks:
            stages.append(nn.Sequential(stages.pop(), block) if isinstance(block, nn.MaxPool2d) else block)
        return split_chain(self.prepare, stages, [], count)


def load_vgg19(config: BackboneConfig) -> Vgg19:
    with torch.device("meta"):
        model = models.vgg19(init_weights=False)
    if config.weights == "random":
        randomise(model)
    else:
        load_strictly(model, read_weights(config, models.VGG19_Weights.IMAGENET1K_V1.url), config)
    return Vgg19(model, config.size)


def load_googlenet(config: BackboneConfig) -> GoogLeNet:
    model = models.googlenet(init_weights=False, aux_logits=False)
    if config.weights == "random":
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d):
                randomise(layer)
    else:
        state = read_weights(config, models.GoogLeNet_Weights.IMAGENET1K_V1.url)
        load_strictly(model, {name: value for name, value in state.items() if not name.startswith("aux")}, config)
    return GoogLeNet(model, config.size)
