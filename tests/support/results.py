"""The results of a made-up study: synthetic patients and scores, put through the real statistics."""

import io
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
from PIL import Image
from scipy.special import expit

from fedmed.evaluation.agreement import feature_agreement
from fedmed.evaluation.center import Scored, analyse_center, analyse_visitor, describe_patients
from fedmed.protocol.base import NO_METHOD
from fedmed.protocol.diagnostics import Matrix, RoundDiagnostics
from fedmed.protocol.fingerprint import derive_seed, fingerprint
from fedmed.protocol.frozen import FROZEN
from fedmed.protocol.results import (
    Agreement,
    CenterInfo,
    CenterResults,
    RoundRecord,
    StudyResults,
    SyntheticSheet,
    Training,
    Visit,
)
from fedmed.strategies.registry import settings_of
from fedmed.strategies.study_file import parse_study
from support.samples import make_samples

MINIMUM_GROUP = 10


def make_study(**keys):
    defaults = {"name": "trial", "methods": ["local", "fedavg"], "rounds": 4, "synthetic_data": True}
    return parse_study(defaults | keys)


def make_results(
    study=None, centers=None, *, skill=lambda method, model: 1.5, edit=lambda center, s: s, minimum_cell=1
):
    """`centers` gives each centre's number of patients, or None for one that never answered.

    `skill` is how far a model's scores part the classes, in standard deviations; `edit` changes the patients.
    """
    study = study or make_study()
    centers = centers or {"A": 120, "B": 90, "C": 100}
    cohorts = {
        name: edit(
            name, replace(make_samples(size, size=2, seed=derive_seed(name)), scanners=("CT 1",) * size)
        )
        for name, size in centers.items()
        if size
    }
    training = [name for name in cohorts if name not in study.external]
    repeats = range(1, study.repeats + 1)
    return StudyResults(
        study=study,
        finished=datetime(2026, 1, 2, 3, 4, tzinfo=UTC),
        versions={"fedmed": "0.1.0", "torch": "2.14.1"},
        centers=[
            CenterInfo(name=name, external=name in study.external, version="0.1.0" if size else None)
            for name, size in centers.items()
        ],
        trainings=[
            _training(study, method, repeat, training)
            for repeat in repeats
            for method in study.methods
            if method != FROZEN
        ],
        results=[
            _own(study, name, repeat, s, skill, minimum_cell)
            for repeat in repeats
            for name, s in cohorts.items()
        ],
        visits=[
            _visit(study, method, owner, host, cohorts[host], skill)
            for method in study.cross_center_methods
            for owner in training
            for host in cohorts
            if host != owner
        ],
        agreements=[
            _agreement(study, method, host, cohorts[host], training)
            for method in study.cross_center_methods
            for host in training
            if len(training) > 1
        ],
    )


def _is_test(study, center, samples):
    return (np.arange(len(samples)) % 10 < 4) | (center in study.external)


def _scored(samples, method, model, skill, *seed):
    rng = np.random.default_rng(derive_seed(method, model, *seed))
    distance = skill(method, model)
    noise = rng.normal(size=len(samples))
    return Scored(method, model, expit(distance * (distance * (samples.labels - 0.5) + noise)), 0.5)


def _models(study, method, external=False):
    if method == FROZEN:
        return ["shared_signature"]
    shared = ["shared_signature"] if settings_of(study, method).has_shared_network else []
    if external:
        return ["network", *shared] if shared else []
    return ["network", "signature", *shared, *(["fusion"] if study.clinical.variables else [])]


def _own(study, center, repeat, samples, skill, minimum_cell):
    external = center in study.external
    models = [(method, model) for method in study.methods for model in _models(study, method, external)]
    if study.clinical.variables and not external:
        models.append((NO_METHOD, "clinical"))
    scored = [_scored(samples, *model, skill, center, repeat) for model in models]
    is_test = _is_test(study, center, samples)
    return CenterResults(
        center=center,
        repeat=repeat,
        patients=describe_patients(
            samples, is_test, {"censored before the horizon": 12}, study, MINIMUM_GROUP, minimum_cell
        ),
        statistics=analyse_center(samples, is_test, scored, study, MINIMUM_GROUP, minimum_cell),
    )


def _visit(study, method, owner, host, samples, skill):
    tested = samples.subset(_is_test(study, host, samples))
    scored = [_scored(tested, method, model, skill, owner, host) for model in _models(study, method)]
    performance = [analyse_visitor(tested, one, MINIMUM_GROUP) for one in scored]
    return Visit(method=method, owner=owner, host=host, performance=performance)


def _agreement(study, method, host, samples, centers):
    labels = samples.labels[_is_test(study, host, samples)]
    rng = np.random.default_rng(derive_seed(host))
    common = rng.normal(size=(len(labels), 1)) * np.repeat([1.5, 0], 5)
    features = {center: common + rng.normal(size=(len(labels), 10)) for center in centers}
    names = {center: [f"layer1.0.conv1/{number}" for number in range(10)] for center in centers}
    return Agreement(
        method=method, host=host, features=feature_agreement(features, names, labels, MINIMUM_GROUP)
    )


def _training(study, method, repeat, centers):
    """The last of several centres misses rounds 2 and 3."""
    settings = settings_of(study, method)
    rng = np.random.default_rng(derive_seed(method, repeat))
    exhibits, sheets = RoundDiagnostics(), []
    if settings.sends_synthetic_images:
        weights = rng.dirichlet(np.ones(len(centers)), len(centers)).tolist()
        matrix = Matrix(
            title="Adjacency", caption="Rows sum to 1.", rows=centers, columns=centers, values=weights
        )
        exhibits = RoundDiagnostics(matrices=[matrix], remarks=dict.fromkeys(centers, "kept 90%"))
        sheets = [SyntheticSheet(center=center, released=24, dropped=3, png=make_png()) for center in centers]
    rounds = []
    for number in range(1, settings.rounds + 1):
        absent = {centers[-1]: "missed the deadline"} if number in (2, 3) and len(centers) > 1 else {}
        losses = {c: {"loss": 0.7 / number + 0.1 * rng.random()} for c in centers if c not in absent}
        traffic = {"bytes_down": 45_000_000, "bytes_up": 45_000_000}
        rounds.append(
            RoundRecord(
                round=number, seconds=9.5, metrics=losses, absent=absent, exhibits=exhibits, **traffic
            )
        )
    return Training(
        method=method, repeat=repeat, fingerprint=fingerprint(method), rounds=rounds, synthetic=sheets
    )


def make_png():
    images = make_samples(24).images.reshape(12, 2, 32, 32).transpose(1, 2, 0, 3).reshape(64, -1)
    file = io.BytesIO()
    Image.fromarray(images).save(file, "PNG")
    return file.getvalue()
