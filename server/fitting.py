"""After a training: the two exchanges of the shared signature, then every centre's own fit."""

from dataclasses import dataclass

from fedmed.protocol.arrays import Arrays, Layout, nest
from fedmed.protocol.fingerprint import fingerprint
from fedmed.protocol.replies import Contribution
from fedmed.protocol.requests import Fit, FitKey, Head, Moments
from fedmed.server.exchange import array_problem
from fedmed.server.rounds import MethodCourse
from fedmed.signature.shared import average_heads, head_layout, moments_layout, pool_moments
from fedmed.strategies.aggregator import Aggregator
from fedmed.strategies.settings import MethodSettings


@dataclass(frozen=True)
class Fitted:
    key: FitKey
    repeat: int
    centers: frozenset[str]  # those that hold it


def fit_signatures(course: MethodCourse, aggregator: Aggregator[MethodSettings]) -> Fitted:
    session, study, shares_network = course.session, course.session.study, course.settings.has_shared_network
    key = FitKey(method=course.run.method, fingerprint=_fingerprint(course))
    centers = [
        c for c in session.centers if c in session.ready and (shares_network or c not in study.external)
    ]
    if all(key.fingerprint in session.ready[center].fitted for center in centers):
        return Fitted(key, course.run.repeat, frozenset(centers))

    session.stage(f"Fitting the signatures of {course.title}", key.method)
    absent: list[str] = []
    shared, shares = _shared_signature(course, aggregator, absent) if shares_network else ({}, {})
    if absent:
        # A head that lacks a centre's part is another fit than the whole one.
        key = key.model_copy(update={"fingerprint": fingerprint(key.fingerprint, absent, list(shares))})

    def arrays(center: str) -> Arrays:
        download = aggregator.shared_download() if center in study.external else aggregator.download(center)
        return nest("download", download) | shared

    requests = {
        center: Fit(
            study=study,
            run=course.run_key(center),
            fit=key,
            data_digest=session.ready[center].data_digest,
            own_share=shares.get(center, 0),
        )
        for center in centers
    }
    answers = session.exchange.ask(requests, session.patience(), arrays)
    for center, reason in answers.absent.items():
        session.note(f"Centre {center} has no results for {course.title}, since {reason}.")
    return Fitted(key, course.run.repeat, frozenset(answers.replies))


def _fingerprint(course: MethodCourse) -> str:
    study, ready = course.session.study, course.session.ready
    return fingerprint(
        course.checkpoints.fingerprint,
        [list(record.metrics) for record in course.rounds],
        study.model_dump(include={"outcome", "clinical", "signature"}),
        study.primary[1],
        {center: (ready[center].data_digest, ready[center].minimum_group) for center in ready},
    )


def _shared_signature(
    course: MethodCourse, aggregator: Aggregator[MethodSettings], absent: list[str]
) -> tuple[Arrays, dict[str, float]]:
    """The pooled moments and the averaged head, with each centre's share of it. Empty if none gives one."""
    network, download = course.run.initial_network(), nest("download", aggregator.shared_download())
    moments, patients = _contributions(course, Moments, download, moments_layout(network), absent)
    if not moments:
        return {}, {}
    pooled = nest("pooled", pool_moments(moments, list(patients.values())))
    heads, patients = _contributions(course, Head, download | pooled, head_layout(network), absent)
    if not heads:
        return {}, {}
    shares = {center: count / sum(patients.values()) for center, count in patients.items()}
    return pooled | nest("head", average_heads(heads, list(patients.values()))), shares


def _contributions(
    course: MethodCourse, step: type[Moments | Head], arrays: Arrays, layout: Layout, absent: list[str]
) -> tuple[list[Arrays], dict[str, int]]:
    """The centres that do not answer are added to `absent`."""

    def inspect(center: str, reply: Contribution, sent: Arrays) -> str | None:
        return array_problem(sent, layout if reply.patients else {})

    session = course.session
    centers = [center for center in session.training_centers if center in session.ready]
    requests = {center: step(study=session.study, run=course.run_key(center)) for center in centers}
    answers = session.exchange.ask(requests, session.patience(), arrays, inspect)
    absent += sorted(answers.absent)
    patients = {center: reply.patients for center, reply in answers.replies.items() if reply.patients}
    return [answers.arrays(center) for center in patients], patients
