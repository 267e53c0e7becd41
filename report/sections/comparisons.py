"""Models against each other on the same test patients: DeLong's test, IDI and NRI."""

from collections.abc import Iterator, Sequence

from fedmed.evaluation.pooling import Pooled
from fedmed.protocol.statistics import Estimate
from fedmed.report import cells
from fedmed.report.blocks import Block, Plot, Row, Table, Text, left_out
from fedmed.report.charts.forest import Entry, entry, forest
from fedmed.report.findings import Findings, Measure, Pair
from fedmed.report.wording import model_title, the_model

_RECLASSIFICATION: dict[Measure, str] = {
    "idi": "IDI",
    "nri_continuous": "Continuous NRI",
    "nri_categorical": "Categorical NRI",
}
_MEASURES: dict[Measure, str] = {"auc_difference": "AUC difference", **_RECLASSIFICATION}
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
    cuts = ", ".join(f"{cut:g}" for cut in findings.study.analysis.nri_cuts)
    yield Text(
        "A positive value favours the first model. IDI is the integrated discrimination improvement, and NRI "
        f"the net reclassification improvement, with cuts at {cuts} in its categorical form. Both flatter a "
        "model that is poorly calibrated. Holm p corrects each column for the comparisons in its table."
    )
    pooled: list[Tested] = [
        (_titles(pair), {measure: findings.pooled_difference(pair, measure) for measure in _MEASURES})
        for pair in findings.pairs
        if findings.compared_at(pair)
    ]
    by_center: list[Tested] = [
        (
            [findings.label(center), *_titles(pair)],
            {measure: getattr(found, measure) for measure in _MEASURES},
        )
        for center in findings.own
        for pair in findings.pairs
        if (found := findings.comparison(center, pair))
    ]
    if pooled:
        yield from _tables("pooled", "pooled over the training centres", ["Model", "Against"], pooled)
    yield from _tables("by-centre", "at each centre", ["Centre", "Model", "Against"], by_center, folded=True)


def _titles(pair: Pair) -> Row:
    return [model_title(model) for model in pair]


def _tables(
    name: str, scope: str, header: list[str], tested: list[Tested], *, folded: bool = False
) -> Iterator[Table]:
    yield Table(
        f"delong-{name}",
        f"Differences in test AUC, {scope}",
        "From paired DeLong tests.",
        *_columns(header, tested, ["auc_difference"]),
        folded=folded,
    )
    yield Table(
        f"reclassification-{name}",
        f"IDI and NRI, {scope}",
        "From two-sided Z tests.",
        *_columns(header, tested, list(_RECLASSIFICATION)),
        stacked=True,
        folded=True,
    )


def _columns(
    header: list[str], tested: list[Tested], measures: Sequence[Measure]
) -> tuple[list[str], list[Row]]:
    header, rows = list(header), [list(names) for names, _ in tested]
    for measure in measures:
        title = _MEASURES[measure]
        of = f" ({title})" if len(measures) > 1 else ""
        header += [f"{title} (95% CI)", f"p{of}", f"Holm p{of}"]
        found = [results[measure] or Estimate() for _, results in tested]
        for row, result, corrected in zip(rows, found, cells.holm_p(found), strict=True):
            row += [cells.estimate(result), cells.p_of(result), corrected]
    return header, list(rows)
