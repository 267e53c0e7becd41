import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import f_oneway, norm

from fedmed.signature.selection import mrmr, screen, select_features

LABELS = np.arange(60) % 2


def test_the_screen_is_the_mann_whitney_test():
    features = np.random.default_rng(0).normal(size=(60, 200)) + np.outer(LABELS, np.linspace(0, 1, 200))
    wins = (features[LABELS == 1][:, None] > features[LABELS == 0][None]).sum((0, 1))
    p_values = 2 * norm.sf((np.abs(wins - 450) - 0.5) / np.sqrt(30 * 30 * 61 / 12))
    assert set(screen(features, LABELS)) == set(np.flatnonzero(p_values < 0.05))


@given(st.integers(0, 1000))
def test_mrmr_follows_its_definition(seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(60, 12)) + rng.normal(size=(60, 1)) + np.outer(LABELS, rng.random(12))
    relevance = f_oneway(features[LABELS == 0], features[LABELS == 1]).statistic
    correlation = np.abs(np.corrcoef(features.T))
    chosen = [relevance.argmax()]
    while len(chosen) < 6:
        rest = [column for column in range(12) if column not in chosen]
        chosen.append(max(rest, key=lambda column: relevance[column] / correlation[column, chosen].mean()))
    assert mrmr(features, LABELS, 6).tolist() == chosen


def test_constant_features_are_never_chosen_and_none_twice():
    features = np.column_stack([np.full(60, 0.1), LABELS, LABELS, np.arange(60)]).astype(np.float32)
    assert sorted(select_features(features, LABELS, 200)) == [1, 2, 3]
    assert len(select_features(features[:, :1], LABELS, 200)) == 0
