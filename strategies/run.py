"""One training of one method: what the server and every centre know about it, and what they exchange."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

import torch

from fedmed.models.network import Network, NetworkSpec
from fedmed.models.pretrained import find_weights
from fedmed.protocol.arrays import Array, Arrays
from fedmed.protocol.fingerprint import derive_seed
from fedmed.protocol.study import Study
from fedmed.strategies.settings import MethodSettings

S = TypeVar("S", bound=MethodSettings)


@dataclass(frozen=True)
class Run(Generic[S]):
    study: Study
    method: str
    settings: S
    repeat: int = 1
    find_weights: Callable[[str], Path] = find_weights

    def seed(self, *parts: str | int) -> int:
        """The seed of one random choice, named by centre, round and purpose."""
        return derive_seed(self.study.seed, self.method, self.repeat, *parts)

    def initial_network(self) -> Network:
        """The same at the server and at every centre."""
        with seeded(self.seed("initial network")):
            network = Network(NetworkSpec(**self.settings.network(self.study.image)))
        network.load_backbone(self.find_weights(self.settings.backbone_weights))
        return network


@dataclass(frozen=True)
class Update:
    """A centre's answer to a round. `metrics` are means over its slices, and always hold "loss"."""

    arrays: Arrays
    samples: int
    metrics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class SyntheticImages:
    """What passed a centre's screen for copies, and how many did not."""

    images: Array  # (K, C, size, size) uint8
    labels: Array  # (K,) int64
    dropped: int


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the initialisation of modules built on the CPU, and leave the global generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
