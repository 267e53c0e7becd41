"""The methods by name. A method's folder is imported only when it is used."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from fedmed.protocol.study import Study
from fedmed.strategies.settings import MethodSettings

if TYPE_CHECKING:
    from fedmed.strategies.aggregator import Aggregator
    from fedmed.strategies.trainer import Trainer

# Each is a package whose __init__ assigns METHOD.
METHODS = {
    "local": "fedmed.strategies.local",
    "fedavg": "fedmed.strategies.fedavg",
    "fedprox": "fedmed.strategies.fedprox",
    "fedbn": "fedmed.strategies.fedbn",
    "moon": "fedmed.strategies.moon",
    "harmofl": "fedmed.strategies.harmofl",
    "pfedme": "fedmed.strategies.pfedme",
    "pfls": "fedmed.strategies.pfls",
    "rflm": "fedmed.strategies.rflm",
}


@dataclass(frozen=True)
class Method:
    """The two sides are given as "module:Class", so that reading a study needs no torch."""

    settings: type[MethodSettings]
    trainer: str = "fedmed.strategies.trainer:Trainer"
    aggregator: str = "fedmed.strategies.aggregator:Aggregator"

    @property
    def new_trainer(self) -> Callable[..., "Trainer[Any]"]:
        return resolve_name(self.trainer)

    @property
    def new_aggregator(self) -> Callable[..., "Aggregator[Any]"]:
        return resolve_name(self.aggregator)


def find_method(name: str) -> Method:
    return resolve_name(f"{METHODS[name]}:METHOD")


def settings_of(study: Study, method: str) -> MethodSettings:
    return find_method(method).settings.model_validate(study.method_settings[method])


def pretrained_models(study: Study) -> list[str]:
    return sorted(
        {source for method in study.methods for source in settings_of(study, method).pretrained_models()}
    )
