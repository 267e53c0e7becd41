"""A network's derivative along one direction of its parameters, in one forward pass."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad


class _BatchNormRule:
    """BatchNorm's tangent from its own two kernels. Torch's rule takes a dozen passes over the maps."""

    def __init__(self, weight_tangent: Tensor, bias_tangent: Tensor) -> None:
        self.weight_tangent = weight_tangent
        self.bias_tangent = bias_tangent
        self.tangent: Tensor | None = None

    def before(self, norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> Tensor:
        maps, self.tangent = forward_ad.unpack_dual(inputs[0])
        return maps

    def after(self, norm: nn.BatchNorm2d, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        (maps,), tangent, self.tangent = inputs, self.tangent, None
        # The layer is linear in its weight and bias.
        change, mean, inverse_deviation = torch.native_batch_norm(
            maps, self.weight_tangent, self.bias_tangent, None, None, True, 0.0, norm.eps
        )
        # Its Jacobian by the maps is symmetric, so the backward kernel also carries a tangent forwards.
        change += torch.ops.aten.native_batch_norm_backward(
            tangent,
            maps,
            norm.weight,
            None,
            None,
            mean,
            inverse_deviation,
            True,
            norm.eps,
            [True, False, False],
        )[0]
        return forward_ad.make_dual(output, change)


@contextmanager
def dual_parameters(
    network: nn.Module, parameters: Mapping[str, Tensor], direction: Mapping[str, Tensor]
) -> Iterator[dict[str, Tensor]]:
    """Yield `parameters` for `functional_call`, whose outputs then carry their derivative along `direction`.

    The network must be in training mode, and `direction` must reach every BatchNorm layer and its input.
    """
    tangents = dict(direction)
    with ExitStack() as stack, forward_ad.dual_level():
        for path, norm in network.named_modules():
            if isinstance(norm, nn.BatchNorm2d):
                if not norm.training:
                    raise ValueError(f"The layer {path} is not in training mode.")
                rule = _BatchNormRule(tangents.pop(f"{path}.weight"), tangents.pop(f"{path}.bias"))
                stack.enter_context(norm.register_forward_pre_hook(rule.before))
                stack.enter_context(norm.register_forward_hook(rule.after))
        with warnings.catch_warnings():
            # Torch loads its forward-mode rules through a part of itself that it has deprecated.
            warnings.filterwarnings("ignore", ".*torch.jit.script")
            duals = {name: forward_ad.make_dual(parameters[name], tangents[name]) for name in tangents}
        yield dict(parameters) | duals
