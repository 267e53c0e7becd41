import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import minimize_scalar

from fedmed.evaluation.performance import Scored
from fedmed.evaluation.survival import hazard_ratio, kaplan_meier, survival_by_risk, time_grid
from fedmed.protocol.statistics import MAX_TIMES, Note
from fedmed.protocol.study import OutcomeSettings


def by_risk(time, event, high, minimum=1):
    scored = Scored("fedavg", "network", np.array(high, float), 0.5)
    return survival_by_risk(np.array(time, float), np.array(event, float), scored, OutcomeSettings(), minimum)


@pytest.mark.parametrize(("high_risk", "true_ratio"), [(40, 3), (3, 30), (77, 0.05)])
def test_the_hazard_ratio_maximises_the_partial_likelihood(high_risk, true_ratio):
    rng = np.random.default_rng(1)
    high = np.arange(80) < high_risk
    time, event = rng.exponential(np.where(high, 1 / true_ratio, 1)), rng.random(80) < 0.8

    def loss(beta):
        return sum(
            np.log(np.exp(beta * high[time >= time[i]]).sum()) - beta * high[i] for i in np.flatnonzero(event)
        )

    beta = minimize_scalar(loss).x
    curvature = (loss(beta + 1e-3) - 2 * loss(beta) + loss(beta - 1e-3)) / 1e-6
    ratio = hazard_ratio(time, event.astype(float), high)
    assert ratio.value == approx(np.exp(beta), rel=1e-5)
    assert ratio.high == approx(np.exp(beta + 1.959964 / np.sqrt(curvature)), rel=1e-4)


def test_a_curve_by_hand_stops_with_its_follow_up():
    curve = kaplan_meier("low", np.array([1.0, 2, 3, 4]), np.array([1.0, 0, 1, 0]), np.arange(6.0))
    assert curve.at_risk == (4, 4, 3, 2, 1, 0)
    assert curve.survival == approx((1, 0.75, 0.75, 0.375, 0.375, None))


def test_centres_grids_nest_and_stop_while_the_minimum_is_at_risk():
    short, long = (time_grid(np.linspace(0.1, end, 50), OutcomeSettings(), 10) for end in (40, 150))
    assert (short[1], long[1]) == (1.5, 6)
    assert (np.linspace(0.1, 40, 50) >= short[-1]).sum() >= 10
    assert 50 in time_grid(np.linspace(1, 200, 50), OutcomeSettings(horizon=50), 10)


@pytest.mark.parametrize(
    ("event", "high", "log_rank", "ratio"),
    [
        ([0, 0, 0, 0], [0, 1, 0, 1], Note.NO_EVENTS, Note.NO_EVENTS),
        ([1, 1, 0, 1], [1, 1, 1, 1], Note.ONE_GROUP, Note.ONE_GROUP),
        ([1, 0, 1, 0], [1, 0, 1, 0], None, Note.SEPARATION),
        ([0, 0, 1, 1], [0, 0, 1, 1], Note.NO_VARIATION, Note.SEPARATION),
    ],
)
def test_what_cannot_be_estimated_says_why(event, high, log_rank, ratio):
    found = by_risk([1, 2, 3, 4], event, high)
    assert (found.log_rank.note, found.hazard_ratio.note, found.hazard_ratio.value) == (log_rank, ratio, None)


def test_a_small_risk_group_withholds_both():
    found = by_risk(np.arange(40), np.ones(40), np.arange(40) < 9, minimum=10)
    assert (found.patients, found.groups, found.times, found.log_rank.note) == (None, (), (), Note.WITHHELD)


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans(), st.booleans()), min_size=1, max_size=12))
def test_tied_and_zero_times_give_falling_curves(patients):
    found = by_risk(*zip(*patients, strict=True))
    assert len(found.times) <= MAX_TIMES
    assert sum(group.at_risk[0] for group in found.groups) == len(patients)
    for group in found.groups:
        known = [value for value in group.survival if value is not None]
        assert known == sorted(known, reverse=True)
