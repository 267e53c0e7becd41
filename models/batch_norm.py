"""A network's BatchNorm layers, which several methods treat apart."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn


def batch_norms(network: nn.Module) -> list[nn.BatchNorm2d]:
    return [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]


def batch_norm_names(network: nn.Module) -> frozenset[str]:
    """The names in the state dict of these layers' parameters and statistics."""
    return frozenset(
        f"{path}.{name}"
        for path, layer in network.named_modules()
        if isinstance(layer, nn.BatchNorm2d)
        for name in layer.state_dict()
    )


@contextmanager
def statistics_untouched(network: nn.Module) -> Iterator[None]:
    """For a further pass over one batch: normalise by the batch as in training, and record nothing."""
    layers = batch_norms(network)
    for layer in layers:
        layer.track_running_stats = False
    try:
        yield
    finally:
        for layer in layers:
            layer.track_running_stats = True
