"""Intervals and tests that the other modules share."""

from scipy.special import ndtr, ndtri
from statsmodels.stats.proportion import proportion_confint

from fedmed.protocol.statistics import Estimate, Note, Rate

Z_95 = float(ndtri(0.975))
# A smaller standard error is the rounding left by values that are all the same.
ZERO_ERROR = 1e-12


def z_estimate(value: float, standard_error: float, null: float = 0.0) -> Estimate:
    """The normal interval around `value`, and its Z test against `null`."""
    if standard_error < ZERO_ERROR:
        return Estimate(value=value, standard_error=0, note=Note.NO_VARIATION)
    return Estimate(
        value=value,
        low=value - Z_95 * standard_error,
        high=value + Z_95 * standard_error,
        standard_error=standard_error,
        p=2 * ndtr(-abs(value - null) / standard_error),
    )


def rate(count: int, total: int) -> Rate:
    low, high = proportion_confint(count, total, method="wilson")
    share = count / total
    # At 0 and 1, rounding can leave the share just outside its own interval.
    return Rate(count=count, total=total, low=min(low, share), high=max(high, share))
