"""Penalties on the distance from a network's parameters to other weights.

Their gradients are added in closed form after the backward pass. That takes a few fused kernels where
autograd would take hundreds, and never waits for the device.
"""

import torch
from torch import Tensor, nn

from fedmed.models.network import array_of
from fedmed.protocol.arrays import Arrays


class Anchor:
    """A copy of `weights`, laid out on the device like the parameters of `network`."""

    def __init__(self, network: nn.Module, weights: Arrays) -> None:
        self.names = [name for name, _ in network.named_parameters()]
        self.parameters: list[Tensor] = list(network.parameters())
        self.values = [
            torch.empty_like(parameter).copy_(torch.from_numpy(weights[name]))
            for name, parameter in zip(self.names, self.parameters, strict=True)
        ]

    def weights(self) -> Arrays:
        return {name: array_of(value) for name, value in zip(self.names, self.values, strict=True)}

    @torch.no_grad()
    def pull_by_square(self, strength: float) -> Tensor:
        """Add the gradient of strength / 2 * distance^2, and return the distance."""
        offsets = list(torch._foreach_sub(self.parameters, self.values))
        torch._foreach_add_(gradients_of(self.parameters), offsets, alpha=strength)
        return nn.utils.get_total_norm(offsets)

    @torch.no_grad()
    def pull_by_distance(self, strength: float) -> Tensor:
        """Add the gradient of strength * distance, taken as zero at the anchor, and return the distance."""
        offsets = list(torch._foreach_sub(self.parameters, self.values))
        distance = scale_to_length(offsets, strength)
        torch._foreach_add_(gradients_of(self.parameters), offsets)
        return distance

    @torch.no_grad()
    def follow(self, share: float) -> None:
        """Move the anchor this share of the way to the parameters."""
        torch._foreach_lerp_(self.values, self.parameters, share)


def gradients_of(parameters: list[Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in parameters if parameter.grad is not None]


def scale_to_length(vector: list[Tensor], length: float) -> Tensor:
    """Scale the tensors in place as one vector, and return the length that it had. Zero stays zero."""
    norm = nn.utils.get_total_norm(vector)
    torch._foreach_mul_(vector, length / norm.clamp_min(1e-12))
    return norm
