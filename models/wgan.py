"""A class-conditional Wasserstein GAN with gradient penalty (Gulrajani et al., NeurIPS 2017).

Images are (B, C, S, S) in [0, 1], where S is a multiple of SCALE.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

NOISE_INPUTS = 100
SCALE = 8


class Generator(nn.Module):
    def __init__(self, channels: int, size: int, width: int) -> None:
        super().__init__()
        grid = size // SCALE
        self.classes = nn.Embedding(2, NOISE_INPUTS)
        # GroupNorm, because a short training leaves BatchNorm's running statistics far behind.
        self.layers = nn.Sequential(
            nn.Linear(2 * NOISE_INPUTS, 4 * width * grid**2),
            nn.Unflatten(1, (4 * width, grid, grid)),
            nn.GroupNorm(1, 4 * width),
            nn.ReLU(),
            nn.ConvTranspose2d(4 * width, 2 * width, 4, 2, 1),
            nn.GroupNorm(1, 2 * width),
            nn.ReLU(),
            nn.ConvTranspose2d(2 * width, width, 4, 2, 1),
            nn.GroupNorm(1, width),
            nn.ReLU(),
            nn.ConvTranspose2d(width, channels, 4, 2, 1),
            nn.Sigmoid(),
        )

    def forward(self, noise: Tensor, labels: Tensor) -> Tensor:
        return self.layers(torch.cat([noise, self.classes(labels)], dim=1))


class Critic(nn.Module):
    """It has no BatchNorm, since the penalty needs each score to depend on its own image alone."""

    def __init__(self, channels: int, size: int, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(channels, width, 4, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(width, 2 * width, 4, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(2 * width, 4 * width, 4, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Flatten(),
            nn.Linear(4 * width * (size // SCALE) ** 2, 2),
        )

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        """A score common to both classes, plus or minus one that tells them apart."""
        common, contrast = self.layers(2 * images - 1).unbind(1)
        return common + (2 * labels - 1) * contrast


def gradient_penalty(
    critic: Callable[[Tensor, Tensor], Tensor], real: Tensor, fake: Tensor, labels: Tensor, shares: Tensor
) -> Tensor:
    """The mean of (|gradient| - 1)^2 at `shares * real + (1 - shares) * fake`. `shares` is (B,)."""
    between = fake.lerp(real, shares.view(-1, 1, 1, 1)).detach().requires_grad_()
    (gradient,) = torch.autograd.grad(critic(between, labels).sum(), between, create_graph=True)
    return (gradient.flatten(1).norm(dim=1) - 1).square().mean()
