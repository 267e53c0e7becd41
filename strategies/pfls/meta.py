"""The meta-gradient: how the class loss after some trial steps depends on the matching loss's weights.

Each form returns a scalar whose gradient with respect to `weights` is that meta-gradient. The trial
steps are plain SGD on copies, so the student stays as it was.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.func import functional_call

from fedmed.models.batch_norm import statistics_untouched
from fedmed.models.forward_mode import dual_parameters
from fedmed.models.transfer import Student
from fedmed.strategies.batches import Batch

Parameters = dict[str, Tensor]
MATCHING_STEPS = 2


@dataclass(frozen=True)
class Trial:
    """The student's losses on one batch, as functions of its parameters."""

    student: Student
    batch: Batch
    teacher_maps: Tensor
    rate: float
    class_losses: Callable[[Tensor, Tensor], Tensor]
    autocast: Callable[[], torch.autocast]

    def errors(self, parameters: Parameters) -> Tensor:
        with self.autocast(), statistics_untouched(self.student):
            return functional_call(self.student, parameters, (self.batch.images, self.teacher_maps))[1]

    def class_loss(self, parameters: Parameters) -> Tensor:
        network = self.student.network
        own = {name: parameters[f"network.{name}"] for name, _ in network.named_parameters()}
        with self.autocast(), statistics_untouched(network):
            logits = functional_call(network, own, (self.batch.images, self.batch.sizes_mm))
        return self.class_losses(logits, self.batch.labels).mean()

    def descend(self, parameters: Parameters, loss: Tensor) -> Parameters:
        """A step that can itself be differentiated."""
        slopes = torch.autograd.grad(loss, list(parameters.values()), create_graph=True, allow_unused=True)
        return {
            name: value if slope is None else value.add(slope, alpha=-self.rate)
            for (name, value), slope in zip(parameters.items(), slopes, strict=True)
        }


def unrolled(trial: Trial, weights: Tensor) -> Tensor:
    """The class loss after two steps on the matching loss, sum(weights * errors), and one on itself."""
    parameters: Parameters = dict(trial.student.named_parameters())
    for _ in range(MATCHING_STEPS):
        parameters = trial.descend(parameters, (weights * trial.errors(parameters)).sum())
    return trial.class_loss(trial.descend(parameters, trial.class_loss(parameters)))


def one_step(trial: Trial, weights: Tensor) -> Tensor:
    """For one step on class loss + sum(weights * errors), whose gradient the student's `.grad` holds.

    That step is linear in the weights. So with v the class loss's gradient after it, a weight's
    meta-gradient is -rate times its error's derivative along v, and one forward-mode pass gives them all.
    """
    network = dict(trial.student.network.named_parameters(prefix="network"))
    before = {name: value.detach() for name, value in network.items()}
    after = {
        name: before[name].add(value.grad, alpha=-trial.rate).requires_grad_()  # type: ignore[arg-type]
        for name, value in network.items()
    }
    slopes = torch.autograd.grad(trial.class_loss(after), list(after.values()))
    change = change_of_errors(trial, before, dict(zip(after, slopes, strict=True)))
    return -trial.rate * (weights * change).sum()


@torch.no_grad()
def change_of_errors(trial: Trial, parameters: Parameters, direction: Parameters) -> Tensor:
    """The derivative of every error along `direction`."""
    with dual_parameters(trial.student, parameters, direction) as duals:
        return cast(Tensor, forward_ad.unpack_dual(trial.errors(duals)).tangent)
