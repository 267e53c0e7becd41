"""A centre's round of PFLS: restart from the shared network, RKTM, then KSDL around the key layers."""

from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import nn

from fedmed.cohort.samples import Samples
from fedmed.models.encoders import TAP_NAMES
from fedmed.models.network import Network, load_weights, weights_of
from fedmed.protocol.arrays import Arrays, group, nest
from fedmed.strategies.pfls import PflsSettings
from fedmed.strategies.pfls.ksdl import Ksdl
from fedmed.strategies.pfls.rktm import Rktm
from fedmed.strategies.run import Run, Update
from fedmed.strategies.trainer import Trainer


class PflsTrainer(Trainer[PflsSettings]):
    def __init__(
        self, run: Run[PflsSettings], center: str, samples: Samples, device: torch.device, cache: Path
    ) -> None:
        super().__init__(run, center, samples, device, cache)
        self.rktm = Rktm(self) if self.settings.rktm else None
        self.key_layers: list[str] = []
        self.has_trained = False

    def train(self, round_number: int, download: Arrays) -> Update:
        self.receive(download)
        self.network.train()
        metrics = self.learn_from_teacher(round_number)
        if self.settings.ksdl and round_number > 1:
            metrics |= self.learn_from_centers(round_number, download, metrics["loss"])
        self.has_trained = True
        return Update(self.upload(), len(self.slices), metrics)

    def receive(self, download: Arrays) -> None:
        if self.settings.restart_from_shared:
            # Layers that stay personal drift apart, and their mean would make a poor final model.
            kept = self._key_modules if self.settings.final_weights == "own" else []
            personal = tuple(f"{module}." for module in kept)
            shared = {k: v for k, v in group("shared", download).items() if not k.startswith(personal)}
            load_weights(self.network, shared, strict=False)

    def learn_from_teacher(self, round_number: int) -> dict[str, float]:
        """Stage I, which also chooses the key layers. Without RKTM it is plain training, with none."""
        if self.rktm is None:
            return self.fit(round_number, self.step, self.network.parameters())
        metrics, layer_weights = self.rktm.train(self, round_number)
        weight_of = dict(zip(TAP_NAMES, layer_weights, strict=True))
        # The sort is stable, so of equal layers the earlier wins.
        self.key_layers = sorted(TAP_NAMES, key=lambda name: -weight_of[name])[: self.settings.key_layers]
        for name in TAP_NAMES:
            metrics[f"layer_weight/{name}"] = weight_of[name]
            metrics[f"key_layer/{name}"] = float(name in self.key_layers)
        return metrics

    def learn_from_centers(
        self, round_number: int, download: Arrays, first_stage_loss: float
    ) -> dict[str, float]:
        """Stage II."""
        load_weights(self._shared, group("shared", download))
        frozen = [self.network.get_submodule(module) for module in self._key_modules]
        return Ksdl(self, self._shared, first_stage_loss).train(round_number, frozen)

    def state(self) -> Arrays:
        if not self.has_trained:
            return {}
        # Otherwise the next round and the final network both take the shared weights in every layer.
        is_read_again = self.settings.final_weights == "own" or not self.settings.restart_from_shared
        return (
            {"key_layers": np.array([name in self.key_layers for name in TAP_NAMES], np.uint8)}
            | nest("network", weights_of(self.network) if is_read_again else {})
            | nest("rktm", self.rktm.state() if self.rktm else {})
        )

    def final_state(self) -> Arrays:
        return {name: array for name, array in self.state().items() if not name.startswith("rktm/")}

    def restore(self, state: Arrays) -> None:
        if not state:
            return
        self.has_trained = True
        self.key_layers = [TAP_NAMES[index] for index in np.flatnonzero(state["key_layers"])]
        if network := group("network", state):
            load_weights(self.network, network)
        if self.rktm and (transfer := group("rktm", state)):
            self.rktm.restore(transfer)

    def final_network(self, download: Arrays) -> Network:
        """A centre that missed every round has no weights of its own."""
        is_own = self.settings.final_weights == "own" and self.has_trained
        return self.network.eval() if is_own else self.shared_network(download)

    @cached_property
    def _shared(self) -> Network:
        shared = self.new_network().requires_grad_(False).eval()
        if self.is_mixed:
            # These weights are fixed, so they are rounded once a round and not at every batch.
            for layer in (layer for stage in shared.backbone.stages() for layer in stage.modules()):
                if isinstance(layer, nn.Conv2d):
                    layer.bfloat16()
        return shared

    @property
    def _key_modules(self) -> list[str]:
        of_tap = dict(zip(TAP_NAMES, self.network.backbone.tap_modules, strict=True))
        return [f"backbone.{module}" for name in self.key_layers for module in of_tap[name]]
