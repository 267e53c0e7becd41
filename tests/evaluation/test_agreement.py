import numpy as np
import pytest
from pydantic import ValidationError
from pytest import approx

from fedmed.evaluation.agreement import feature_agreement
from fedmed.protocol.statistics import ClassAgreement, Note


def planted(patients):
    """Column 0 is the same in every centre, 1 to 3 are a centre's own, and the rest are noise."""
    rng = np.random.default_rng(0)
    shared = rng.normal(size=patients)
    features = {center: rng.normal(0, 0.3, (patients, 9)) for center in "ABC"}
    for values in features.values():
        values[:, 0] += shared
        values[:, 1:4] += rng.normal(size=(patients, 1))
    return features


def agree(features, labels, minimum=10):
    names = {center: [f"f{i}" for i in range(values.shape[1])] for center, values in features.items()}
    return feature_agreement(features, names, labels, minimum).classes


def test_planted_features_are_found_with_their_correlations():
    features, labels = planted(400), np.arange(400) % 2
    found = agree(features, labels)[1]
    assert [(f.center, f.name) for f in found.common.features[::5]] == [("A", "f0"), ("B", "f0"), ("C", "f0")]
    assert {f.name for f in found.adaptive.features[:3]} == {"f1", "f2", "f3"}
    r = np.corrcoef(np.hstack(list(features.values()))[labels == 1].T)
    assert found.common.correlations[0][5] == approx(r[0, 9], abs=5e-4)
    assert found.common.features[0].across == approx(np.abs(r[0, 9:]).mean(), abs=5e-4)
    assert found.common.features[0].within == approx(np.abs(r[0, 1:9]).mean(), abs=5e-4)
    assert found.mean_correlations[0][1] == approx(np.abs(r[:9, 9:18]).mean(), abs=5e-4)
    assert found.mean_correlations[0][0] == approx(np.abs(r[np.triu_indices(9, 1)]).mean(), abs=5e-4)


def test_a_small_class_is_withheld_and_a_heatmap_stays_smaller_than_its_class():
    negative, positive = agree(planted(21), np.repeat([0, 1], [12, 9]))
    assert len(negative.common.features) == len(negative.adaptive.features) == 9
    assert positive == ClassAgreement(label=1, patients=None, note=Note.WITHHELD)
    with pytest.raises(ValidationError, match="more patients than features"):
        ClassAgreement.model_validate(negative.model_dump() | {"patients": 9})


def test_constant_features_are_left_out():
    features, labels = planted(40), np.arange(40) % 2
    features["A"][:, 1:] = 0.1
    features["C"][:] = 0.1
    found = agree(features, labels)[0]
    assert (found.centers, found.mean_correlations[0][0]) == (("A", "B"), None)
    assert [f.name for f in found.adaptive.features if f.center == "A"] == ["f0"]
    assert agree({center: features[center] for center in "AC"}, labels)[0].note == Note.NO_VARIATION
    assert agree({"A": features["A"]}, labels)[0].note == Note.ONE_GROUP
