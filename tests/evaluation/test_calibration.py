import numpy as np
import pytest
from pytest import approx
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from fedmed.evaluation.calibration import calibration
from fedmed.protocol.statistics import Note


def test_an_overconfident_model_has_a_slope_under_one():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=4000)
    labels = rng.binomial(1, expit(logits))
    slope = calibration(labels, expit(2 * logits), 10).slope
    reference = LogisticRegression(C=1e12, tol=1e-10).fit(2 * logits[:, None], labels)
    assert slope.value == approx(reference.coef_[0, 0], abs=1e-5)
    assert slope.low < 0.5 < slope.high and slope.p < 1e-6


def test_a_constant_risk_by_hand():
    found = calibration(np.repeat([1, 0], [5, 15]), np.full(20, 0.5), 10)
    assert found.brier == 0.25
    assert found.intercept.value == approx(np.log(5 / 15))
    assert found.intercept.standard_error == approx(np.sqrt(1 / 5 + 1 / 15))
    assert found.slope.note == Note.NO_VARIATION


def test_small_tenths_join_their_neighbours():
    scores = np.repeat([0.05, 0.15, 0.55, 0.95], [4, 8, 12, 3])
    bins = calibration((scores > 0.9).astype(int), scores, 12).bins
    assert [(one.patients, one.observed.count) for one in bins] == [(12, 0), (15, 3)]
    assert [one.predicted for one in bins] == approx([1.4 / 12, 9.45 / 15])


@pytest.mark.parametrize(
    ("labels", "note"), [([0, 0, 1, 1], Note.SEPARATION), ([1, 1, 1, 1], Note.ONE_CLASS)]
)
def test_a_slope_without_a_finite_estimate_says_why(labels, note):
    slope = calibration(np.array(labels), np.array([0, 0.2, 0.8, 1]), 1).slope
    assert (slope.value, slope.note) == (None, note)
