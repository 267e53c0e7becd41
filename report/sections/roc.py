"""ROC curves of several models, one panel per centre."""

from collections.abc import Iterator, Sequence

from fedmed.protocol.base import Split
from fedmed.protocol.statistics import ROC_GRID, Discrimination
from fedmed.report import cells
from fedmed.report.blocks import Plot
from fedmed.report.charts.canvas import shortened
from fedmed.report.charts.lines import DIAGONAL, Line, Style, line_panels, styles_of
from fedmed.report.findings import Findings
from fedmed.report.wording import Model, model_title

ROC_AXES = ("1 \N{MINUS SIGN} specificity", "Sensitivity")


def roc_line(name: str, found: Discrimination, style: Style) -> Line:
    area = cells.as_text(cells.number(found.auc))
    return Line(f"{shortened(name)}, AUC {area}", (0, *ROC_GRID), (0, *(found.roc or ())), style)


def roc_plot(
    findings: Findings,
    name: str,
    title: str,
    models: Sequence[Model],
    centers: Sequence[str],
    split: Split = "test",
) -> Iterator[Plot]:
    """Nothing if no centre has a curve."""
    styles = styles_of(models, findings.study.primary)
    panels = {}
    for center in centers:
        found = {model: findings.performance(center, model, split) for model in models}
        lines = [roc_line(model_title(model), f, styles[model]) for model, f in found.items() if f and f.roc]
        if lines:
            panels[findings.label(center)] = [DIAGONAL, *lines]
    if panels:
        yield Plot(
            name,
            title,
            "Curves leave a hospital on a grid of 101 points; the AUCs are exact. For a centre or model that "
            "has no curve, the performance table gives the reason.",
            line_panels(panels, *ROC_AXES, own_legends=True),
            folded=split == "train",
        )
