"""DINOv2 (Oquab et al., TMLR 2024) as a frozen teacher, in timm's vision transformer."""

import math
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from timm.layers import SwiGLUPacked
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from fedmed.models.network import ImageNetNormalisation
from fedmed.protocol.errors import ErrorCode, FedmedError

PATCH = 14
HEAD_WIDTH = 64
TEACHER_MAPS = 4

# Parts of a weight's name in Meta's Hugging Face repositories, and timm's for them.
_TIMM_NAMES = {
    "embeddings.cls_token": "cls_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "weights_in": "fc1",
    "weights_out": "fc2",
    "layernorm": "norm",
}


class Teacher(nn.Module):
    """Takes (B, 1 or 3, S, S) images in [0, 1], and gives four blocks' maps as (B, 4 * width, grid, grid).

    The weights decide the model's size. Images are resized to the nearest whole number of patches.
    """

    def __init__(self, weights_file: Path, image_size: int) -> None:
        super().__init__()
        self.grid = round(image_size / PATCH)
        self.normalise = ImageNetNormalisation()
        try:
            self.transformer = _transformer(_timm_named(safetensors.torch.load_file(weights_file)), self.grid)
        except (SafetensorError, KeyError, RuntimeError) as error:
            raise FedmedError(
                f"{weights_file} does not hold a whole DINOv2 without registers. "
                "Check teacher in [pfls], or fetch it again.",
                ErrorCode.PRETRAINED_WEIGHTS,
            ) from error
        self.width: int = self.transformer.embed_dim
        depth = len(self.transformer.blocks)
        # Counted from 1: blocks 1, 4, 8 and 12 of twelve, and the same places in a deeper model.
        self.blocks = (1, depth // 3, 2 * depth // 3, depth)
        self.requires_grad_(False).eval()

    def forward(self, images: Tensor) -> Tensor:
        images = nn.functional.interpolate(images, self.grid * PATCH, mode="bilinear")
        tokens: Any = self.transformer.forward_intermediates(
            self.normalise(images),
            indices=[block - 1 for block in self.blocks],
            norm=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        return torch.cat(tokens, dim=2).unflatten(1, (self.grid, self.grid)).permute(0, 3, 1, 2)


def _timm_named(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Names that are timm's already stay as they are."""
    renamed = {}
    for name, value in weights.items():
        for theirs, timms in _TIMM_NAMES.items():
            name = name.replace(theirs, timms)
        renamed[name] = value
    renamed.pop("embeddings.mask_token", None)
    for name in [name for name in renamed if "attention.attention.query" in name]:
        parts = [renamed.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        renamed[name.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    return renamed


def _transformer(weights: dict[str, Tensor], grid: int) -> VisionTransformer:
    hidden, width = weights["blocks.0.mlp.fc1.weight"].shape
    # The giant model gates its hidden units, so half as many reach the second layer.
    is_gated = weights["blocks.0.mlp.fc2.weight"].shape[1] != hidden
    gating: dict[str, Any] = {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU} if is_gated else {}
    transformer = VisionTransformer(
        img_size=grid * PATCH,
        patch_size=PATCH,
        num_classes=0,
        embed_dim=width,
        depth=sum(name.endswith("ls1.gamma") for name in weights),
        num_heads=width // HEAD_WIDTH,
        mlp_ratio=(hidden + 0.5) / width,  # timm rounds the product down
        init_values=1.0,
        weight_init="skip",
        **gating,
    )
    transformer.load_state_dict(weights | {"pos_embed": _resized_positions(weights["pos_embed"], grid)})
    return transformer


def _resized_positions(positions: Tensor, grid: int) -> Tensor:
    """Bicubic with no antialiasing, as DINOv2 does it. timm's own resizing antialiases."""
    side = math.isqrt(positions.shape[1] - 1)
    patches = positions[:, 1:].float().unflatten(1, (side, side)).permute(0, 3, 1, 2)
    patches = nn.functional.interpolate(patches, grid, mode="bicubic")
    return torch.cat([positions[:, :1], patches.flatten(2).transpose(1, 2)], dim=1)
