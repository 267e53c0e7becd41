"""All the statistics of one centre, computed where its patients are."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from fedmed.cohort.samples import Samples
from fedmed.evaluation.delong import paired_test
from fedmed.evaluation.disclosure import too_small
from fedmed.evaluation.patients import describe_patients, splits_of
from fedmed.evaluation.performance import Scored, performance
from fedmed.evaluation.reclassification import categorical_nri, continuous_nri, idi
from fedmed.evaluation.subgroups import subgroups
from fedmed.evaluation.survival import survival_by_risk
from fedmed.protocol.arrays import Array
from fedmed.protocol.base import ModelName
from fedmed.protocol.statistics import LOCAL_METHOD, CenterStatistics, Comparison, Estimate, Note, Performance
from fedmed.protocol.study import Study

__all__ = ["Scored", "analyse_center", "analyse_visitor", "describe_patients"]


def analyse_center(
    samples: Samples, is_test: Array, scored: Sequence[Scored], study: Study, minimum_group: int
) -> CenterStatistics:
    """Performance on both splits; all else on the test patients. For an external centre that is everyone."""
    labels, clinical = samples.labels[is_test], samples.clinical[is_test]
    time, event = samples.time[is_test], samples.event[is_test]
    followed = ~np.isnan(time) & ~np.isnan(event)
    tested = [one.subset(is_test) for one in scored]
    featured = _featured(tested, study)
    return CenterStatistics(
        performance=tuple(
            performance(samples.labels[members], one.subset(members), split, minimum_group)
            for one in scored
            for split, members in splits_of(is_test).items()
        ),
        comparisons=tuple(
            _compare(labels, first, second, study, minimum_group)
            for first in tested
            for second in tested
            if _is_compared(first, second, study)
        ),
        survival=tuple(
            survival_by_risk(
                time[followed], event[followed], one.subset(followed), study.outcome, minimum_group
            )
            for one in featured
            if followed.any()
        ),
        subgroups=tuple(
            subgroups(labels, clinical[settings.variable], one, settings, minimum_group)
            for one in featured
            for settings in study.analysis.subgroups
        ),
    )


def analyse_visitor(
    samples: Samples, scored: Scored, minimum_group: int, unfit_variables: tuple[int, ...] = ()
) -> Performance:
    """Another centre's model, with its own threshold, on this centre's test patients."""
    found = performance(samples.labels, scored, "test", minimum_group, curves=False)
    return found.model_copy(update={"unfit_variables": unfit_variables}) if found.patients else found


def _featured(scored: Sequence[Scored], study: Study) -> list[Scored]:
    """The primary model and its comparator. Curves of many models would single patients out by difference.

    An external centre lacks the models that each centre fits for itself, and takes the primary method's last.
    """
    by_key = {one.key: one for one in scored}
    stand_ins = [key for key in by_key if key[0] == study.primary[0]][-1:]
    keys = [study.primary] if study.primary in by_key else stand_ins
    return [by_key[key] for key in dict.fromkeys([*keys, study.comparator]) if key in by_key]


def _is_compared(first: Scored, second: Scored, study: Study) -> bool:
    if first.key == second.key:
        return False
    same_model, same_method = first.model == second.model, first.method == second.method
    if first.key == study.primary:
        return second.key == study.comparator or same_model or same_method
    if same_method and first.method == study.primary[0]:
        # Each pair once, the more elaborate model first.
        order = get_args(ModelName)
        return second.key != study.primary and order.index(first.model) > order.index(second.model)
    return same_model and second.method == LOCAL_METHOD


def _compare(labels: Array, first: Scored, second: Scored, study: Study, minimum_group: int) -> Comparison:
    row: dict[str, Any] = {
        "method": first.method,
        "model": first.model,
        "against_method": second.method,
        "against_model": second.model,
    }
    if too_small(len(labels), minimum_group):
        withheld = Estimate(note=Note.WITHHELD)
        row |= dict.fromkeys(("auc_difference", "idi", "nri_continuous", "nri_categorical"), withheld)
        return Comparison(**row, patients=None, note=Note.WITHHELD)
    return Comparison(
        **row,
        patients=len(labels),
        auc_difference=paired_test(labels, first.scores, second.scores),
        idi=idi(labels, first.scores, second.scores),
        nri_continuous=continuous_nri(labels, first.scores, second.scores),
        nri_categorical=categorical_nri(labels, first.scores, second.scores, study.analysis.nri_cuts),
    )
