"""PFLS: personal networks that learn from DINOv2 (RKTM), then from the other centres (KSDL)."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from fedmed.strategies.registry import Method
from fedmed.strategies.settings import PersonalSettings


class PflsSettings(PersonalSettings):
    title = "PFLS"
    revision = PersonalSettings.revision + 1
    summary = (
        "Each centre trained a personal network in two stages per round: it matched DINOv2's feature maps "
        "under meta-learned weights (RKTM), then, with its key layers frozen, distilled the centres' "
        "averaged network on the slices where the two agreed (KSDL)."
    )
    paper = {
        "rounds": 5,
        "average": "equally",
        "restart_from_shared": False,
        "final_weights": "own",
        "teacher_views": 8,
        "match_weight": 0.5,
        "pairs": "sum",
        "max_grid": 16,
        "meta_gradient": "unrolled",
        "meta_every": 1,
        "meta_learning_rate": 1e-3,
        "keep_quantile": 1.0,
    }
    first_release = PersonalSettings.first_release | {"final_weights": "own", "teacher_views": 8}

    average: Literal["by_samples", "equally"] = "by_samples"
    restart_from_shared: bool = True
    final_weights: Literal["shared", "own"] = "shared"

    rktm: bool = True
    teacher: str = "facebook/dinov2-small"
    teacher_views: Literal[1, 8] = 1
    match_weight: PositiveFloat = 0.1
    pairs: Literal["mean", "sum"] = "mean"
    max_grid: PositiveInt = 7
    meta_gradient: Literal["one_step", "unrolled"] = "one_step"
    meta_every: PositiveInt = 8
    meta_learning_rate: PositiveFloat = 1e-4
    cache_megabytes: int = Field(1600, ge=0)
    key_layers: int = Field(3, ge=0, le=5)

    ksdl: bool = True
    temperature: PositiveFloat = 5.0
    keep_factor: PositiveFloat = 4.0
    keep_quantile: float = Field(0.9, gt=0, le=1)
    label_weight: float = Field(0.5, ge=0, le=1)

    def shares(self, slices: Mapping[str, int]) -> dict[str, float]:
        return super().shares(dict.fromkeys(slices, 1) if self.average == "equally" else slices)

    def pretrained_models(self) -> tuple[str, ...]:
        return (*super().pretrained_models(), *([self.teacher] if self.rktm else []))


METHOD = Method(
    PflsSettings, f"{__name__}.trainer:PflsTrainer", f"{__name__}.aggregator:PflsAggregator", summed=True
)
