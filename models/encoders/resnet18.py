"""ResNet-18 (He et al., CVPR 2016), under torchvision's names for its weights."""

from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock, ResNet

from fedmed.models.encoders.base import Encoder
from fedmed.models.small_maps import quicken_small_maps
from fedmed.protocol.errors import ErrorCode, FedmedError


class ResNet18(ResNet, Encoder):
    tap_channels = (64, 64, 128, 256, 512)
    tap_modules = (("conv1", "bn1"), ("layer1.1",), ("layer2.1",), ("layer3.1",), ("layer4.1",))

    def __init__(self) -> None:
        super().__init__(BasicBlock, [2, 2, 2, 2])
        self.fc = nn.Identity()
        quicken_small_maps(self)

    def stem(self, images: Tensor) -> Tensor:
        # Pooling before the ReLU gives the same numbers, and leaves it a quarter of the pixels.
        for name in ("conv1", "bn1", "maxpool", "relu"):
            images = self.get_submodule(name)(images)
        return images

    def stages(self) -> Sequence[nn.Module]:
        return [self.get_submodule(f"layer{number}") for number in (1, 2, 3, 4)]

    def load_pretrained(self, weights_file: Path) -> None:
        try:
            weights = safetensors.torch.load_file(weights_file)
            self.load_state_dict({k: v for k, v in weights.items() if not k.startswith("fc.")})
        except (SafetensorError, RuntimeError) as error:
            raise FedmedError(
                f"{weights_file} does not hold a whole ResNet-18. Check backbone_weights, or fetch it again.",
                ErrorCode.PRETRAINED_WEIGHTS,
            ) from error
