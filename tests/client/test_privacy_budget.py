import os

import numpy as np
import pytest

from fedmed.client.privacy_budget import PrivacyBudget, PrivateFit
from fedmed.protocol.errors import FedmedError
from fedmed.protocol.fingerprint import fingerprint

GIVEN = {"weights": np.zeros(2)}


def fit_of(study, epsilon=3.0, patients="these"):
    return PrivateFit(key=fingerprint(study), study=study, epsilon=epsilon, patients=fingerprint(patients))


def noise():
    return {"noisy": np.random.default_rng().normal(size=2)}


def never():
    raise AssertionError("the patients were read")


def test_a_repeated_step_gets_the_stored_reply_and_costs_nothing(tmp_path):
    first = [PrivacyBudget(tmp_path, 3).answer(fit_of("a"), step, GIVEN, noise) for step in (1, 10)]
    again = [PrivacyBudget(tmp_path, 3).answer(fit_of("a"), step, GIVEN, never) for step in (1, 10)]
    np.testing.assert_equal(again, first)
    assert not np.array_equal(first[0]["noisy"], first[1]["noisy"])
    assert PrivacyBudget(tmp_path, 3).spent() == 3


def test_the_account_is_named_on_the_disk_before_a_reply_leaves(tmp_path, monkeypatch):
    folder, synced = tmp_path / "privacy", {}

    def note(descriptor):
        synced[os.fstat(descriptor).st_ino] = len(list(folder.glob("[!.]*.safetensors")))

    monkeypatch.setattr(os, "fsync", note)
    PrivacyBudget(folder, 3).answer(fit_of("a"), 1, GIVEN, noise)
    assert synced[folder.stat().st_ino] == synced[tmp_path.stat().st_ino] == 1


def test_studies_add_up_until_the_budget_is_used(tmp_path):
    budget = PrivacyBudget(tmp_path, 0.3)
    for study in "abc":
        budget.answer(fit_of(study, 0.1), 0, GIVEN, noise)
    with pytest.raises(FedmedError, match=r"needs epsilon 0\.01.*spent 0\.3 of the epsilon_budget of 0\.3"):
        budget.answer(fit_of("d", 0.01), 0, GIVEN, never)
    budget.answer(fit_of("a", 0.1), 1, GIVEN, noise)
    assert budget.spent() == pytest.approx(0.3)


def test_what_was_spent_with_no_limit_counts_once_there_is_one(tmp_path):
    PrivacyBudget(tmp_path, None).answer(fit_of("a"), 0, GIVEN, noise)
    with pytest.raises(FedmedError, match="has spent 3 "):
        PrivacyBudget(tmp_path, 5).check(fit_of("b"))


@pytest.mark.parametrize(
    ("fit", "step", "given"),
    [(fit_of("a"), 0, {"weights": np.ones(2)}), (fit_of("a", 3, "others"), 1, GIVEN)],
)
def test_a_fit_is_not_answered_for_other_weights_or_other_patients(tmp_path, fit, step, given):
    PrivacyBudget(tmp_path, None).answer(fit_of("a"), 0, GIVEN, noise)
    with pytest.raises(FedmedError, match="a new name"):
        PrivacyBudget(tmp_path, None).answer(fit, step, given, never)


def test_a_damaged_account_stops_every_private_study(tmp_path):
    PrivacyBudget(tmp_path, 9).answer(fit_of("a"), 0, GIVEN, noise)
    next(tmp_path.glob("*.safetensors")).write_bytes(b"")
    with pytest.raises(FedmedError, match="records epsilon"):
        PrivacyBudget(tmp_path, 9).answer(fit_of("b"), 0, GIVEN, never)
