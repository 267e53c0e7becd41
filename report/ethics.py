"""One page for an ethics board: what this study takes out of a hospital, and who receives it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedmed.protocol.files import write_atomically
from fedmed.protocol.study import Study
from fedmed.report.pages import render
from fedmed.report.wording import counted, listing, method_title
from fedmed.strategies.registry import settings_of

COORDINATOR = "The coordinator's server."


@dataclass(frozen=True)
class Release:
    title: str
    content: str
    when: str
    receivers: str


def write_ethics_sheet(study: Study, centers: Sequence[str], path: Path) -> None:
    page = render(
        "ethics.html",
        study=study,
        training=[center for center in centers if center not in study.external],
        external=[center for center in centers if center in study.external],
        methods=[settings_of(study, method) for method in study.methods],
        releases=releases(study),
    )
    write_atomically(path, page)


def releases(study: Study) -> list[Release]:
    """Every kind of thing that leaves a hospital in this study, in the order in which it leaves."""
    settings = [settings_of(study, method) for method in study.methods]
    rounds = counted(study.repeats * sum(method.rounds for method in settings), "round")
    sending_images = [method.title for method in settings if method.sends_synthetic_images]
    sending_weights = [method.title for method in settings if method.sends_weights]
    sharing = [method.title for method in settings if method.has_shared_network]
    passed_on = [method_title(method) for method in study.cross_center_methods]
    candidates = [
        Release(
            "Readiness check",
            "The software's version, the kind of processor, the numbers of patients and of each class, which "
            "of the study's variables the hospital lacks, its minimum group and what its policy allows, and "
            "salted digests of its data, which show only whether they have changed.",
            "Before training.",
            COORDINATOR,
        ),
        bool(sending_images)
        and Release(
            "Synthetic images",
            "Small images drawn by a generator that was trained on the hospital's lesions, each with a "
            "class. Noise is added, and any image that resembles a training image too closely is dropped. "
            "The generator stays in the hospital.",
            f"Before training {listing(sending_images)}, if the hospital agrees.",
            f"{COORDINATOR} The report shows some of them to its readers.",
        ),
        Release(
            "Training progress",
            "The mean training loss, the number of training slices, and similar averages over the round.",
            f"Each round: {rounds} in all.",
            f"{COORDINATOR} The report shows them.",
        ),
        bool(sending_weights)
        and Release(
            "Network weights",
            "The weights of the neural network after training on the hospital's images, with any averages "
            "over those images that the network holds.",
            f"Each round of {listing(sending_weights)}.",
            f"{COORDINATOR} The other centres receive weighted averages that include them.",
        ),
        bool(sharing)
        and Release(
            "Shared signature",
            "Each deep feature's mean and variance over the training patients, and the coefficients of one "
            "linear model fitted on those features.",
            f"After training {listing(sharing)}.",
            f"{COORDINATOR} The other centres receive weighted averages that include them.",
        ),
        Release(
            "Aggregate statistics",
            "Counts, summaries of the clinical variables and scanners, measures of accuracy, statistical "
            "tests, correlations between a few features, curves on a fixed grid, and which of the study's "
            "variables did not fit another centre's model. A group smaller than the hospital's minimum is "
            "withheld.",
            "After training.",
            f"{COORDINATOR} They make up the report, and may be published.",
        ),
        bool(passed_on)
        and Release(
            "The hospital's finished model",
            "Its network, the names of the selected features, the fitted coefficients and thresholds, and "
            "the usual ranges and levels of its inputs, so that other centres can test it on their patients.",
            f"After training {listing(passed_on)}, if the hospital agrees.",
            "The coordinator's server, and through it every other centre.",
        ),
        Release(
            "Error codes",
            "One word from a fixed list, such as 'disk' or 'policy'.",
            "When a step fails or is refused.",
            COORDINATOR,
        ),
    ]
    return [release for release in candidates if release]
