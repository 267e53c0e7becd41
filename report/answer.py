"""The plain answer with which the report opens."""

from fedmed.evaluation.comparisons import own_kind
from fedmed.evaluation.pooling import Pooled
from fedmed.protocol.base import NO_METHOD
from fedmed.protocol.frozen import FROZEN
from fedmed.protocol.results import StudyResults
from fedmed.protocol.statistics import LOCAL_METHOD
from fedmed.report import cells
from fedmed.report.findings import Findings, Pair
from fedmed.report.plan import plan_statement
from fedmed.report.wording import counted, listing, method_title

ALPHA = 0.05
FEW_CENTERS = 3
_PATIENTS = {"test": "test patient", "cv": "cross-validated patient"}


def overview(results: StudyResults) -> str:
    methods = listing(map(method_title, results.study.methods)) if results.study.methods else "tables alone"
    finished = f"{results.finished:%Y-%m-%d %H:%M %Z}".strip()
    return f"{counted(len(results.centers), 'centre')} · {methods} · finished {finished}"


def headline(results: StudyResults) -> list[str]:
    """How the primary model did against its comparator, and whether federating beat training alone."""
    findings = Findings(results)
    sentences = _primary(findings)
    if epsilon := results.study.privacy.epsilon:
        sentences.append(
            f"The model has differential privacy for its training patients, at epsilon {epsilon:g}. "
            "Counts and the statistics of test patients are exact."
        )
    elif results.study.methods:
        sentences.append(on_federating(findings))
    sentences += untrained(findings)
    sentences += (
        f"Centre {center} was offline: its figures are the earlier ones of {own.kept.received:%Y-%m-%d}."
        for center, own in findings.own.items()
        if own.kept
    )
    if findings.role == "training":
        sentences += (at_external(findings, center) for center in findings.external)
    if warning := plan_statement(results).warning:
        sentences.append(warning)
    return [*sentences, "All but the primary comparison is exploratory. The p values above are uncorrected."]


def _primary(findings: Findings) -> list[str]:
    first, second = map(findings.the, findings.primary_pair)
    pooled = findings.pooled_difference(findings.primary_pair)
    if pooled is None:
        return [
            f"There is no answer on {first} against {second}: at every {findings.role} centre the comparison "
            "was withheld, not estimable or missing."
        ]
    verdict = {
        "better": f"{first} did better than {second}, and the difference is beyond chance.",
        "worse": f"{first} did worse than {second}, and the difference is beyond chance.",
        "unclear": f"the difference between {first} and {second} is within chance. That does not show that "
        "they are equally good.",
        "untested": f"whether {first} differs from {second} beyond chance is not estimable.",
    }[verdict_of(pooled)]

    pair, compared = findings.primary_pair, findings.compared_at(findings.primary_pair)
    patients = counted(findings.compared_patients(pair), _PATIENTS[findings.study.analysis.primary_split])
    aucs = findings.pooled_pair_aucs(pair)
    measure = findings.terms.measure
    first_auc, second_auc = (cells.decimal(auc.value) if auc else cells.NOT_ESTIMABLE for auc in aucs)
    centers = counted(pooled.centers, "external centre" if findings.role == "external" else "centre")
    pooling = (
        {"random": "pooled ", "stratified": "stratified "}[findings.pooling] if pooled.centers > 1 else ""
    )
    figures = (
        f"On {patients} at {centers}, the {pooling}{measure} was {first_auc} against {second_auc}, and the "
        f"{pooling}difference was {difference_text(pooled)}."
    )
    figures += why_unequal(findings, aucs, pooled)
    small = findings.small_centers(findings.primary_centers)
    summed = small.centers if small and findings.summed_pair(pair, findings.primary_centers) else ()
    if len(compared) > 1:
        ahead = sum((comparison.auc_difference.value or 0) > 0 for comparison in compared.values())
        among = (
            f"the {len(compared)} centres with results of their own"
            if summed
            else f"these {len(compared)} centres"
        )
        figures += f" The primary model had the higher {measure} at {ahead} of {among}."
    if findings.pooling == "stratified" and pooled.centers > 1:
        figures += " The test speaks of these centres, not of hospitals in general."
    elif 1 < len(compared) <= FEW_CENTERS:
        figures += " So few centres make a pooled interval wide; the report also has each centre's own test."
    lacking = [findings.performance(center, pair[1]) for center in compared]
    if unscored := sum(row.missing for row in lacking if row):
        figures += f" Not counted: {counted(unscored, 'patient')} with no value for {second}."
    if missing := [center for center in findings.primary_centers if center not in (*compared, *summed)]:
        figures += f" This leaves out {listing(missing)}, where it was withheld, not estimable or missing."
    return [verdict[0].upper() + verdict[1:], figures]


def why_unequal(findings: Findings, aucs: list[Pooled | None], difference: Pooled) -> str:
    """Return a sentence if the printed difference is not the one between the printed AUCs."""
    first, second = aucs
    if not (first and second) or round(round(first.value, 3) - round(second.value, 3), 3) == round(
        difference.value, 3
    ):
        return ""
    if findings.pooling == "random" and difference.centers > 1:
        return " Random effects weight the centres anew for each number, so the three need not add up."
    return " The difference was taken before rounding."


def on_federating(findings: Findings) -> str:
    question = "Whether federating beat training alone"
    if LOCAL_METHOD not in findings.study.methods:
        return f'{question} was not tested: add "{LOCAL_METHOD}" to the study\'s methods.'
    if findings.study.methods == (LOCAL_METHOD,):
        return f"{question} was not tested: add a federated method to the study's methods."
    pair = _against_local(findings)
    pooled = findings.pooled_difference(pair, centers=findings.training) if pair else None
    if pair is None or pooled is None:
        return f"{question} is not estimable."
    verdict = {
        "better": "Federating beat training alone",
        "worse": "Federating did worse than training alone",
        "unclear": "Federating was not shown to beat training alone",
        "untested": f"{question} is not estimable",
    }[verdict_of(pooled)]
    federated, alone = map(findings.the, pair)
    where = "at the training centres, " if findings.role == "external" else ""
    mixed = (
        " Only the second model has a trained network, so the difference is not from federating alone."
        if pair[0][0] == FROZEN
        else ""
    )
    return (
        f"{verdict}: {where}the test {findings.terms.measure} of {federated} minus that of {alone} was "
        f"{difference_text(pooled)}.{mixed}"
    )


def _against_local(findings: Findings) -> Pair | None:
    """The pair nearest to the primary model. It is chosen by the study's settings, never by its result."""
    method, kind = findings.study.primary
    pairs = [(a, b) for a, b in findings.pairs if b == (LOCAL_METHOD, own_kind(a[1]))]
    return max(
        pairs,
        key=lambda pair: (pair[0][0] == method, pair[0][1] == kind, findings.order(pair[0])),
        default=None,
    )


def untrained(findings: Findings) -> list[str]:
    """Name the centres that trained in no round of a method, since the figures above read as if all had."""
    missed: dict[str, dict[str, None]] = {}
    for training in findings.results.trainings:
        for center in training.untrained(findings.training):
            missed.setdefault(center, {})[training.partition.titled(method_title(training.method))] = None
    return [f"Centre {center} never trained in {listing(methods)}." for center, methods in missed.items()]


def at_external(findings: Findings, center: str) -> str:
    primary, terms = findings.study.primary, findings.terms
    opening = f"At the external centre {center}, {findings.the(primary)}"
    shared = findings.performance(center, primary)
    if shared and shared.auc is not None:
        return f"{opening} had {terms.a_measure} of {cells.as_text(cells.auc(shared))}."
    aucs = {
        visit.owner: found.auc
        for visit in findings.results.visits
        for found in visit.performance
        # The clinical model travels in a method's bundle, and so under that method's name.
        if visit.host == center and found.model == primary[1] and primary[0] in (found.method, NO_METHOD)
        if found.auc is not None
    }.values()
    if not aucs:
        for model in findings.featured(center)[:1]:
            if (
                model not in findings.primary_pair
                and (row := findings.performance(center, model))
                and row.auc
            ):
                area = cells.as_text(cells.auc(row))
                return f"{opening} was not tested; {findings.the(model)} had {terms.a_measure} of {area}."
        return f"{opening} has no test {terms.measure}."
    span = cells.interval(min(aucs), max(aucs)) if len(aucs) > 1 else cells.decimal(min(aucs))
    return f"{opening}, as fitted at {counted(len(aucs), 'centre')}, had {terms.a_measure} of {span}."


def verdict_of(difference: Pooled) -> str:
    if difference.p is None:
        return "untested"
    if difference.p >= ALPHA:
        return "unclear"
    return "better" if difference.value > 0 else "worse"


def difference_text(pooled: Pooled) -> str:
    if pooled.low is None or pooled.high is None or pooled.p is None:
        return f"{cells.decimal(pooled.value)} (interval {cells.reason(pooled.note)})"
    return (
        f"{cells.decimal(pooled.value)} (95% CI {cells.interval(pooled.low, pooled.high)}, "
        f"{cells.p_equals(pooled.p)})"
    )
