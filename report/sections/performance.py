"""How well each model discriminates: on test patients, at external centres and on training patients."""

from collections.abc import Iterator, Sequence
from typing import get_args

from fedmed.protocol.base import Split
from fedmed.protocol.statistics import Performance, RateName
from fedmed.report import cells
from fedmed.report.blocks import Block, Cell, Plot, Row, Table, Text, left_out
from fedmed.report.charts.forest import entry, forest
from fedmed.report.findings import Findings
from fedmed.report.sections.roc import roc_plot
from fedmed.report.wording import Model, model_title

PERFORMANCE_HEADER = (
    "Patients (positive)",
    "AUC (95% CI)",
    "Sensitivity",
    "Specificity",
    "Accuracy",
    "PPV",
    "NPV",
)

_MOST_UNFOLDED = 40


def on_test_patients(findings: Findings) -> Iterator[Block]:
    yield from _pooled(findings)
    by_method, by_kind = findings.across_methods, findings.within_method
    if not set(by_method) <= set(by_kind):
        yield from roc_plot(
            findings, "roc-methods", "Test ROC curves, by method", by_method, findings.training
        )
    if not set(by_kind) < set(by_method):
        yield from roc_plot(
            findings, "roc-models", "Test ROC curves, by kind of model", by_kind, findings.training
        )
    if len(by_method) < len(findings.models):
        yield _table(
            findings, "performance-main", "Test performance of the main models", by_method, findings.training
        )
    yield _table(
        findings, "performance", "Test performance of every model", findings.models, findings.training
    )


def at_external_centers(findings: Findings) -> Iterator[Block]:
    if not findings.external:
        yield left_out("every centre took part in training. List centres that only test under external.")
        return
    yield Text(
        "These centres trained and fitted nothing, and are not pooled with the others. They tested the "
        "shared models on all their patients; the next section has each training centre's own models."
    )
    drawn = [m for m in findings.models if m[1] == "network" or m[0] == findings.study.primary[0]]
    yield from roc_plot(
        findings, "roc-external", "ROC curves at the external centres", drawn, findings.external
    )
    yield _table(
        findings,
        "performance-external",
        "Performance at the external centres",
        findings.models,
        findings.external,
    )


def on_training_patients(findings: Findings) -> Iterator[Block]:
    yield Text(
        "These figures are optimistic: the models were fitted on the same patients. Quote the test figures."
    )
    title = "ROC curves on the training patients (optimistic)"
    yield from roc_plot(findings, "roc-training", title, findings.across_methods, findings.training, "train")
    title = "Performance on the training patients (optimistic)"
    yield _table(findings, "performance-training", title, findings.models, findings.training, "train")


def performance_cells(found: Performance) -> list[Cell]:
    rates = [cells.rate(found.rates.get(name)) if found.patients else "" for name in get_args(RateName)]
    return [cells.patients(found, found.positives), cells.auc(found), *rates]


def _table(
    findings: Findings,
    name: str,
    title: str,
    models: Sequence[Model],
    centers: Sequence[str],
    split: Split = "test",
) -> Table:
    rows: list[Row] = []
    for center in centers:
        found = {model: findings.performance(center, model, split) for model in models}
        here: list[Row] = [[center, model_title(m), *performance_cells(f)] for m, f in found.items() if f]
        rows += here or [[center, cells.NO_RESULT, *[""] * len(PERFORMANCE_HEADER)]]
    return Table(
        name,
        title,
        f"Rates are at {findings.threshold_at(centers)}; the CSV also has their 95% intervals.",
        ["Centre", "Model", *PERFORMANCE_HEADER],
        rows,
        marked=model_title(findings.study.primary),
        stacked=True,
        folded=split == "train" or len(rows) > _MOST_UNFOLDED,
    )


def _pooled(findings: Findings) -> Iterator[Block]:
    found = {model: findings.pooled_auc(model, findings.training) for model in findings.models}
    pooled = {model: summary for model, summary in found.items() if summary}
    if not pooled:
        yield Text("No test AUC can be pooled: each was withheld, not estimable or missing.")
        return
    entries = [entry(model_title(m), summary, m == findings.study.primary) for m, summary in pooled.items()]
    yield Plot(
        "pooled-auc",
        "Test AUC of every model, pooled over the training centres",
        "Random-effects means with 95% intervals. The diamond is the primary model.",
        forest(entries, "Test AUC", no_effect=0.5),
    )
    yield Table(
        "pooled-auc",
        "Pooled test AUC and its heterogeneity",
        "I² is the share of the variation between centres that is beyond chance, τ² is that variance on the "
        "logit scale, and Cochran's Q tests it. All three are rough with few centres.",
        ["Model", "Centres", "AUC (95% CI)", *cells.HETEROGENEITY_HEADER],
        [[model_title(m), s.centers, cells.estimate(s), *cells.heterogeneity(s)] for m, s in pooled.items()],
        marked=model_title(findings.study.primary),
        folded=True,
    )
