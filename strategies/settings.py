"""The base of every method's settings. Settings import without torch."""

from typing import Any, ClassVar

from fedmed.protocol.study import ImageSettings, Rounds, Schedule, TrainingSettings


class MethodSettings(TrainingSettings):
    """A method's table: any key of `[training]`, `rounds`, and the keys that the method adds."""

    # The name in the log and the report, and one sentence for the report's methods paragraph.
    title: ClassVar[str]
    summary: ClassVar[str]
    # What `preset = "paper"` sets for this method, over the settings common to both papers.
    paper: ClassVar[dict[str, Any]] = {}
    # What leaves a centre in training, for its policy and the ethics sheet.
    sends_weights: ClassVar[bool] = True
    sends_synthetic_images: ClassVar[bool] = False
    # Whether all centres end with one network in common, for the shared signature and external centres.
    has_shared_network: ClassVar[bool] = True

    rounds: Rounds = 20

    def pretrained_models(self) -> tuple[str, ...]:
        return (self.backbone_weights,)

    def network(self, image: ImageSettings) -> dict[str, Any]:
        """The fields of the NetworkSpec that differ from a plain ResNet-18."""
        return {}


class PersonalSettings(MethodSettings):
    """For a method that ends with a centre's own last network, whose noise no average removes."""

    schedule: Schedule = "cosine"
