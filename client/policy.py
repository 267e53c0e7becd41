"""The hospital's own rules, in its kit's policy.toml. Nothing that a server sends can change them."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from fedmed.protocol.base import Record
from fedmed.protocol.errors import ErrorCode, FedmedError
from fedmed.protocol.files import write_atomically
from fedmed.protocol.settings_file import read_toml, validate
from fedmed.protocol.study import Study
from fedmed.strategies.registry import pretrained_models

ANY = "*"

_POLICY_FILE = """\
# This hospital's rules. They are read for every request, and the server cannot override them.
format = 1

# The studies that this hospital has approved, by name. "*" is any study of this coordinator.
studies = ["*"]

# The methods that may be trained here, by their names in the study. "*" is any.
methods = ["*"]

# May synthetic images, screened for copies of real ones, leave? The ethics sheet says if a study asks.
synthetic_images = {synthetic_images}

# May this hospital's finished model be passed on, to be tested at the other centres?
pass_model_on = true

# A statistic of fewer patients than this is withheld.
minimum_group = 10

# The pretrained weights that may be loaded, and downloaded if they are not in pretrained/NAME/.
pretrained_models = {pretrained_models}
"""


class Policy(Record):
    """A key that is left out takes its strictest value."""

    format: Literal[1] = 1
    studies: tuple[str, ...] = ()
    methods: tuple[str, ...] = ()
    synthetic_images: bool = False
    pass_model_on: bool = False
    minimum_group: PositiveInt = 10
    pretrained_models: tuple[str, ...] = ()

    def approve(self, study: Study) -> None:
        _require("studies", self.studies, [study.name])
        _require("methods", self.methods, study.methods)
        _require("pretrained_models", self.pretrained_models, pretrained_models(study))


def _require(key: str, allowed: tuple[str, ...], asked: Iterable[str]) -> None:
    for name in asked:
        if ANY not in allowed and name not in allowed:
            raise FedmedError(
                f"The server asks for {name!r}, which policy.toml does not list under {key}. "
                "Add it there if this hospital agrees.",
                ErrorCode.POLICY,
            )


def read_policy(path: Path) -> Policy:
    try:
        return validate(Policy, read_toml(path), str(path))
    except FedmedError as error:
        raise FedmedError(str(error), ErrorCode.POLICY) from error


def write_policy(path: Path, *, simulated: bool = False) -> None:
    """A simulated centre agrees to everything, since its data is the coordinator's own."""
    models = [ANY] if simulated else ["timm/resnet18.a1_in1k", "facebook/dinov2-small"]
    text = _POLICY_FILE.format(synthetic_images=json.dumps(simulated), pretrained_models=json.dumps(models))
    write_atomically(path, text)
