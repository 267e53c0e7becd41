import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn.metrics import roc_auc_score

from fedmed.evaluation.delong import auc_variance, paired_test
from fedmed.evaluation.estimates import rate
from fedmed.evaluation.reclassification import categorical_nri, idi
from fedmed.evaluation.roc import auc, roc_on_grid, youden_threshold
from fedmed.protocol.statistics import Note


@st.composite
def tied_scores(draw):
    labels = np.array([0, 0, 1, 1, *draw(st.lists(st.integers(0, 1), max_size=30))])
    return labels, np.array([draw(st.integers(0, 8)) / 8 for _ in labels])


@given(tied_scores())
def test_auc_and_variance_match_a_count_of_all_pairs(case):
    labels, scores = case
    wins = (np.sign(scores[labels == 1, None] - scores[labels == 0]) + 1) / 2
    variance = wins.mean(1).var(ddof=1) / wins.shape[0] + wins.mean(0).var(ddof=1) / wins.shape[1]
    assert auc(labels, scores) == approx(wins.mean()) == approx(roc_auc_score(labels, scores))
    assert auc_variance(labels, scores) == approx(variance)


@given(tied_scores())
def test_the_curve_rises_and_encloses_the_auc(case):
    curve = np.array(roc_on_grid(*case))
    assert (np.diff(curve) >= 0).all() and curve[-1] == 1
    assert np.trapezoid(curve, dx=0.01) == approx(auc(*case), abs=0.0051)


@given(tied_scores())
def test_no_threshold_beats_youdens(case):
    labels, scores = case

    def index(threshold):
        return (scores[labels == 1] >= threshold).mean() - (scores[labels == 0] >= threshold).mean()

    assert index(youden_threshold(labels, scores)) == approx(max(map(index, scores)))


def test_the_threshold_separates_even_neighbouring_floats():
    labels = np.array([0, 1])
    assert youden_threshold(labels, np.array([0.25, 0.75])) == 0.5
    assert youden_threshold(labels, np.array([0.5, np.nextafter(0.5, 1)])) > 0.5


def test_one_class_has_no_auc_and_a_neutral_threshold():
    labels, scores = np.ones(4, int), np.arange(4) / 4
    assert auc(labels, scores) is None
    assert youden_threshold(labels, scores) == 0.5
    assert paired_test(labels, scores, scores).note == idi(labels, scores, scores).note == Note.ONE_CLASS


def test_models_that_agree_have_no_p_value():
    labels, scores = np.arange(12) % 2, np.linspace(0.1, 0.7, 12)
    for test in paired_test(labels, scores, scores**2), idi(labels, scores + 0.1, scores):
        assert (test.value, test.p, test.note) == (approx(0), None, Note.NO_VARIATION)


def test_a_risk_on_a_cut_moves_up():
    new, old = np.array([0.2, 0.1, 0.6, 0.1]), np.array([0.1, 0.1, 0.9, 0.1])
    assert categorical_nri(np.array([1, 1, 0, 0]), new, old, (0.6, 0.2)).value == 0.5


def test_wilsons_interval_solves_the_score_equation():
    found = rate(23, 40)
    for end in found.low, found.high:
        assert abs(23 / 40 - end) / np.sqrt(end * (1 - end) / 40) == approx(1.959964)
    assert all(rate(0, total).low == 0 and rate(total, total).high == 1 for total in range(1, 60))
