"""Test AUC of every method, of their parts, and with mislabelled centres. Nothing is chosen by it."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import mean
from typing import Any

from training_speed import DIRECT
from trial import Trial, load_centers, mean_auc
from trials import Results, parse_arguments, print_table, run_trials

from fedmed.evaluation.roc import auc
from fedmed.strategies.registry import METHODS
from fedmed.strategies.study_file import read_study

FURTHER_SEEDS = (4001, 4002)
MODELS = ("network", "signature", "shared_signature", "fusion")
CONSTANT = {"schedule": "constant"}
ABLATIONS = {
    "pfls without RKTM": ("pfls", {"rktm": False}),
    "pfls without KSDL": ("pfls", {"ksdl": False}),
    "pfls without freezing": ("pfls", {"key_layers": 0}),
    "rflm, uniform adjacency": ("rflm", {"adjacency": "uniform"}),
    "rflm, raw correlation": ("rflm", {"adjacency": "correlation"}),
    **{f"{method}, constant rate": (method, CONSTANT) for method in ("local", "pfedme", "pfls")},
    "pfls, direct reading, constant rate": ("pfls", DIRECT | CONSTANT),
}


def plan() -> list[Trial]:
    """The most wanted first, since a run on a CPU may well be cut short."""
    repeated = ("local", "fedavg", "pfls", "rflm")
    return [
        *(Trial(m, m, signatures={"": {}}) for m in sorted(METHODS, key=lambda m: m not in repeated)),
        *(Trial(m, m, inverted=bad) for bad in (("A",), ("A", "B")) for m in ("rflm", "fedavg")),
        Trial("fedavg, labels shuffled", "fedavg", shuffled=True, signatures={"": {}}),
        Trial("all data pooled", "local", pooled=True),
        *(Trial(m, m, seed=seed) for seed in FURTHER_SEEDS for m in repeated),
        *(Trial(name, method, settings) for name, (method, settings) in ABLATIONS.items()),
    ]


def spread(values: Sequence[float]) -> str:
    if not values:
        return ""
    return f"{mean(values):.3f}" + (f" ({min(values):.3f} to {max(values):.3f})" if len(values) > 1 else "")


def print_methods(results: Results) -> None:
    runs: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for trial, result in results:
        if not trial.inverted and trial.name not in ABLATIONS:
            runs[trial.name].append(result["auc"])
    rows = [
        [name, str(len(seeds)), *(spread([mean_auc(s[m]) for s in seeds if m in s]) for m in MODELS)]
        for name, seeds in runs.items()
    ]
    print_table(["Method", "Seeds", *MODELS], rows)
    if seeds := runs.get("pfls"):
        centers = list(seeds[0]["network"])
        rows = [
            [m, *(f"{mean(s[m][c] for s in seeds if m in s):.3f}" for c in centers)]
            for m in (*MODELS, "clinical")
        ]
        print_table(["PFLS by centre", *centers], rows)


def print_ablations(results: Results) -> None:
    """Each against its whole method with the same seed, which has the same start and the same batches."""
    aucs = {(t.name, t.seed): mean_auc(result["auc"]["network"]) for t, result in results if not t.inverted}
    rows = [
        [t.name, f"{aucs[t.name, t.seed]:.3f}", f"{aucs[t.name, t.seed] - aucs[t.method, t.seed]:+.3f}"]
        for t, _ in results
        if t.name in ABLATIONS and (t.method, t.seed) in aucs
    ]
    print_table(["Change", "network", "Against the whole method"], rows)


def print_inverted(results: Results) -> None:
    rows = []
    for trial, result in results:
        if trial.inverted:
            weights = [
                row[matrix["columns"].index(bad)]
                for matrix in result["matrices"]
                for center, row in zip(matrix["rows"], matrix["values"], strict=True)
                for bad in trial.inverted
                if center not in trial.inverted
            ]
            others = mean_auc(result["auc"]["network"], without=trial.inverted)
            rows.append(
                [
                    ", ".join(trial.inverted),
                    trial.name,
                    f"{others:.3f}",
                    f"{max(weights):.3f}" if weights else "",
                ]
            )
    print_table(
        ["Inverted", "Method", "AUC of the others", "Highest weight given to an inverted centre"], rows
    )


def main() -> None:
    arguments = parse_arguments(__doc__)
    results = run_trials("accuracy", plan(), arguments)
    print_methods(results)
    print_ablations(results)
    print_inverted(results)
    centers = load_centers(Trial("diameter", "local"), read_study(arguments.study), arguments.work)
    by_diameter = [auc(c.scored.labels, c.scored.clinical["diameter_mm"].to_numpy()) for _, c in centers]
    print(f"Diameter alone: {mean(by_diameter):.3f}")


if __name__ == "__main__":
    main()
