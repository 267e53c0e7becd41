"""ResNet-18 for two classes, with a tap after the stem and after each stage."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from pydantic import Field
from safetensors import SafetensorError
from torch import Tensor, nn
from torchvision.models import resnet18

from fedmed.models.amplitude import AmplitudeNormalisation, AmplitudeSpec
from fedmed.models.cbam import CBAM
from fedmed.models.small_maps import quicken_small_maps
from fedmed.protocol.arrays import Array, Arrays
from fedmed.protocol.base import Record
from fedmed.protocol.errors import ErrorCode, FedmedError

TAP_NAMES = ("stem", "stage1", "stage2", "stage3", "stage4")
TAP_CHANNELS = (64, 64, 128, 256, 512)


class NetworkSpec(Record):
    """All that is needed to build a network again for its stored weights."""

    cbam: bool = False
    projection: int = Field(0, ge=0, le=2048)  # the width of a projection before the head; 0 for none
    amplitude: AmplitudeSpec | None = None


class ImageNetNormalisation(nn.Module):
    """(B, 1 or 3, H, W) in [0, 1] to the three standardised channels that ImageNet models expect."""

    mean: Tensor
    deviation: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), persistent=False)
        self.register_buffer("deviation", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)


class Network(nn.Module):
    """Takes (B, 1 or 3, H, W) images in [0, 1] and gives (B, 2) logits, negative then positive."""

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        self.spec = spec
        self.harmonise = AmplitudeNormalisation(spec.amplitude) if spec.amplitude else nn.Identity()
        self.normalise = ImageNetNormalisation()
        self.backbone = resnet18()
        self.backbone.fc = nn.Identity()
        quicken_small_maps(self.backbone)
        width = TAP_CHANNELS[-1]
        self.attention = CBAM(width) if spec.cbam else nn.Identity()
        self.projection = (
            nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, spec.projection))
            if spec.projection
            else nn.Identity()
        )
        self.head = nn.Linear(spec.projection or width, 2)

    def load_backbone(self, weights_file: Path) -> None:
        try:
            weights = safetensors.torch.load_file(weights_file)
            self.backbone.load_state_dict({k: v for k, v in weights.items() if not k.startswith("fc.")})
        except (SafetensorError, RuntimeError) as error:
            raise FedmedError(
                f"{weights_file} does not hold a whole ResNet-18. Check backbone_weights, or fetch it again.",
                ErrorCode.PRETRAINED_WEIGHTS,
            ) from error

    def taps(self, images: Tensor) -> list[Tensor]:
        """The five maps of TAP_NAMES."""
        backbone, images = self.backbone, self.normalise(self.harmonise(images))
        # In bfloat16 the stem's rounding turns the whole gradient away from its true direction.
        with torch.autocast(images.device.type, enabled=False):
            maps = [backbone.maxpool(backbone.relu(backbone.bn1(backbone.conv1(images))))]
        if torch.is_autocast_enabled(images.device.type):
            maps[0] = maps[0].to(torch.get_autocast_dtype(images.device.type))
        for stage in (backbone.layer1, backbone.layer2, backbone.layer3, backbone.layer4):
            maps.append(stage(maps[-1]))
        return maps

    def pool(self, last_map: Tensor) -> Tensor:
        """The representation that the head reads: (B, 512), or as wide as the projection."""
        return self.projection(self.attention(last_map).mean((2, 3)))

    def represent(self, images: Tensor) -> Tensor:
        return self.pool(self.taps(images)[-1])

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.represent(images))


def weights_of(module: nn.Module) -> Arrays:
    """A copy of the parameters and buffers."""
    return {name: array_of(tensor) for name, tensor in module.state_dict().items()}


def array_of(tensor: Tensor) -> Array:
    return tensor.to("cpu", memory_format=torch.contiguous_format, copy=True).numpy()


def load_weights(module: nn.Module, weights: Mapping[str, Array], *, strict: bool = True) -> None:
    module.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()}, strict=strict)
