"""Models against each other on the same test patients: DeLong's test, IDI and NRI."""

from collections.abc import Iterator

from fedmed.evaluation.pooling import Pooled
from fedmed.protocol.statistics import Estimate
from fedmed.report import cells
from fedmed.report.blocks import Block, Plot, Row, Table, Text, left_out
from fedmed.report.charts.forest import Entry, entry, forest
from fedmed.report.findings import Findings, Measure, Pair
from fedmed.report.wording import listing, model_title, the_model

_RECLASSIFICATION: dict[Measure, str] = {
    "idi": "IDI",
    "nri_continuous": "Continuous NRI",
    "nri_categorical": "Categorical NRI",
}
_DELONG: dict[Measure, str] = {"auc_difference": "AUC difference"}
POOLED = "Pooled (random effects)"

# The cells that name a comparison, and its result in each measure.
Tested = tuple[Row, dict[Measure, Estimate | Pooled | None]]


def primary(findings: Findings) -> Iterator[Block]:
    pair = findings.primary_pair
    first, second = map(the_model, pair)
    pooled = findings.pooled_difference(pair)
    entries, rows = [], []
    for center in findings.training:
        found = findings.comparison(center, pair)
        aucs = [cells.auc(findings.performance(center, model)) for model in pair]
        if found is None:
            entries.append(Entry(center, cells.NO_RESULT))
            rows.append([center, "", *aucs, cells.NO_RESULT, ""])
        else:
            difference = found.auc_difference
            entries.append(entry(center, difference))
            rows.append(
                [center, cells.patients(found), *aucs, cells.estimate(difference), cells.p_of(difference)]
            )

    if pooled and pooled.centers > 1:
        compared = findings.compared_at(pair)
        aucs = [cells.estimate(findings.pooled_auc(model, list(compared))) for model in pair]
        patients = sum(comparison.patients or 0 for comparison in compared.values())
        rows.append([POOLED, patients, *aucs, cells.estimate(pooled), cells.p_of(pooled)])
        entries.append(entry(POOLED, pooled, emphasised=True))
    if pooled:
        yield Plot(
            "primary",
            f"Test AUC of {first} minus that of {second}",
            f"With 95% intervals. Right of the dotted line favours {first}.{_heterogeneity(pooled)}",
            forest(entries, "Difference in test AUC", no_effect=0),
        )
    yield Table(
        "primary",
        "The primary comparison at each centre",
        "AUCs with 95% intervals, and paired DeLong tests. The answer rests on the pooled difference. Each "
        "column is pooled with weights of its own, so the pooled AUCs need not differ by just that much.",
        ["Centre", "Test patients", *map(model_title, pair), "Difference (95% CI)", "p"],
        rows,
        marked=POOLED,
    )


def _heterogeneity(pooled: Pooled) -> str:
    if pooled.i2 is None:
        return ""
    named = zip(cells.HETEROGENEITY_HEADER, cells.heterogeneity(pooled), strict=True)
    measures = ", ".join(f"{name} {cells.as_text(cell)}" for name, cell in named)
    return f" Heterogeneity between centres: {measures}."


def exploratory(findings: Findings) -> Iterator[Block]:
    if not findings.pairs:
        yield left_out("no centre has two models to compare.")
        return
    cuts = listing(f"{cut:g}" for cut in findings.study.analysis.nri_cuts)
    yield Text(
        "A positive value favours the first model. IDI is the integrated discrimination improvement, and NRI "
        f"the net reclassification improvement, with cuts at {cuts} in its categorical form. Both can "
        "flatter a poorly calibrated model. Holm's correction covers each column of a table."
    )
    # The primary test stands in its own section, and belongs to no family of exploratory tests.
    others = [pair for pair in findings.pairs if pair != findings.primary_pair]
    for name, title, caption, pairs, measures in (
        ("delong", "Differences in test AUC", "From paired DeLong tests.", others, _DELONG),
        ("reclassification", "IDI and NRI", "From two-sided Z tests.", findings.pairs, _RECLASSIFICATION),
    ):
        wide = len(measures) > 1
        pooled: list[Tested] = [
            (_titles(pair), {measure: findings.pooled_difference(pair, measure) for measure in measures})
            for pair in pairs
        ]
        by_center: list[Tested] = [
            ([findings.label(center), *_titles(pair)], {m: getattr(found, m) for m in measures})
            for center in findings.own
            for pair in pairs
            if (found := findings.comparison(center, pair))
        ]
        if pairs:
            yield Table(
                f"{name}-pooled",
                f"{title}, pooled over the training centres",
                caption,
                *_columns(["Model", "Against"], pooled, measures),
                stacked=wide,
                folded=wide,
            )
            yield Table(
                f"{name}-by-centre",
                f"{title}, at each centre",
                caption,
                *_columns(["Centre", "Model", "Against"], by_center, measures),
                stacked=wide,
                folded=True,
            )


def _titles(pair: Pair) -> Row:
    return [model_title(model) for model in pair]


def _columns(
    header: list[str], tested: list[Tested], measures: dict[Measure, str]
) -> tuple[list[str], list[Row]]:
    rows = [list(names) for names, _ in tested]
    for measure, title in measures.items():
        header = [*header, f"{title} (95% CI)", f"{title} p" if len(measures) > 1 else "p"]
        found = [results[measure] or Estimate() for _, results in tested]
        for row, result, p in zip(rows, found, cells.p_with_holm(found), strict=True):
            row += [cells.estimate(result), p]
    return header, list(rows)
