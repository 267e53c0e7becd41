"""Choose the defaults by three-fold cross-validation on the training patients. No test patient is scored."""

from collections import defaultdict
from statistics import mean

from trial import FOLDS, Settings, Trial, mean_auc
from trials import parse_arguments, print_table, run_trials

# Every candidate is a change to this, so that the comparison outlives a change of the defaults.
START = {"learning_rate": 1e-3, "schedule": "cosine", "batch_size": 32}
# Each method gets these four and two of its own.
COMMON: list[Settings] = [{}, {"schedule": "constant"}, {"learning_rate": 3e-4}, {"batch_size": 16}]
OWN: dict[str, tuple[Settings, list[Settings]]] = {
    "fedavg": ({}, [{"learning_rate": 3e-3}, {"local_epochs": 2}]),
    "local": ({}, [{"learning_rate": 3e-3}, {"local_epochs": 2}]),
    "fedbn": ({}, [{"learning_rate": 3e-3}, {"local_epochs": 2}]),
    "rflm": (
        {"distance_weight": 0.1, "continue_from": "robust"},
        [{"distance_weight": 0.01}, {"continue_from": "shared"}],
    ),
    "pfls": (
        {"key_layers": 3, "match_weight": 0.1},
        [{"key_layers": 1}, {"match_weight": 0.5}],
    ),
    "fedprox": ({"mu": 0.01}, [{"mu": 0.001}, {"mu": 0.1}]),
    "moon": ({"mu": 1.0}, [{"mu": 0.1}, {"mu": 5.0}]),
    "harmofl": ({"harmonise": True, "perturbation": 0.05}, [{"harmonise": False}, {"perturbation": 0.01}]),
    "pfedme": ({"proximal_weight": 1.0, "outer_step": 1.0}, [{"proximal_weight": 0.1}, {"outer_step": 0.5}]),
}
# What all methods have in common is tried on FedAvg.
IMAGES: list[Settings] = [{"neighbours": True}, {"max_slices": 1}, {"max_slices": 9}]
SIGNATURES: dict[str, Settings] = {
    "": {"ridge": 0.003, "roi_size": True},
    "without size": {"ridge": 0.003, "roi_size": False},
    "ridge 0.0003": {"ridge": 0.0003, "roi_size": True},
    "ridge 0.03": {"ridge": 0.03, "roi_size": True},
}


def label(change: Settings) -> str:
    return ", ".join(f"{key} = {value}" for key, value in change.items()) or "start"


def candidates(fold: int) -> list[Trial]:
    common = {"method": "fedavg", "settings": START, "fold": fold}
    trials = [
        Trial("signatures", signatures=SIGNATURES, calibration_share=0.0, further_views=(8,), **common),
        Trial("calibration share", signatures={"": SIGNATURES[""]}, calibration_share=0.25, **common),
        Trial("augment = False", "fedavg", START | {"augment": False}, fold=fold),
        *(Trial(label(image), image=image, **common) for image in IMAGES),
    ]
    return trials + [
        Trial(label(change), method, START | start | change, fold=fold)
        for place in range(len(COMMON) + 2)
        for method, (start, own) in OWN.items()
        for change in [[*COMMON, *own][place]]
    ]


def main() -> None:
    trials = [trial for same in zip(*map(candidates, range(FOLDS)), strict=True) for trial in same]
    folds = defaultdict(list)
    for trial, result in run_trials("tuning", trials, parse_arguments(__doc__)):
        for model, by_center in result["auc"].items():
            folds[trial.method, trial.name, model].append(mean_auc(by_center))
    rows = [[*key, f"{mean(values):.3f}", str(len(values))] for key, values in folds.items()]
    print_table(["Method", "Candidate", "Model", "Mean AUC", "Folds"], sorted(rows, key=lambda row: row[0]))


if __name__ == "__main__":
    main()
