import re

import pytest

from fedmed.report.answer import on_federating
from fedmed.report.build import headline
from fedmed.report.findings import Findings
from support.results import make_results, make_study

FIVE = dict.fromkeys("ABCDE", 150)


def answer(local, federated, centers=FIVE, **keys):
    def skill(method, model):
        return local if method == "local" else federated

    return headline(make_results(make_study(**keys), centers, skill=skill))


def test_a_win():
    verdict, figures, federating, caveat = answer(local=0.3, federated=2.5)
    assert verdict == (
        "The FedAvg signature did better than the Local signature, and the difference is beyond chance."
    )
    assert figures.startswith("On 300 test patients at 5 centres")
    assert "higher AUC at 5 of these 5 centres" in figures
    assert federating.startswith("Federating beat training alone")
    assert "exploratory" in caveat


def test_a_loss():
    verdict, figures, federating, _ = answer(local=2.5, federated=0.3)
    assert "did worse than the Local signature, and the difference is beyond chance" in verdict
    assert "difference was \N{MINUS SIGN}0." in figures
    assert "higher AUC at 0 of these 5 centres" in figures
    assert federating.startswith("Federating did worse than training alone")


def test_a_tie_is_not_called_equivalence():
    verdict, _, federating, _ = answer(local=1.5, federated=1.5)
    assert "is within chance. That does not show that they are equally good" in verdict
    assert federating.startswith("Federating was not shown to beat training alone")


def test_two_perfect_models_get_no_made_up_p():
    verdict, figures, federating, _ = answer(local=12, federated=12)
    assert verdict.endswith("beyond chance is not estimable.")
    assert "0.000 (interval not estimable: no variation)" in figures
    assert federating.startswith("Whether federating beat training alone is not estimable")


def test_one_centre_is_quoted_as_it_reported():
    results = make_results(centers={"A": 150})
    statistics = results.results[0].statistics
    auc = {p.method: p.auc for p in statistics.performance if (p.model, p.split) == ("signature", "test")}
    figures = headline(results)[1]
    assert f"at 1 centre, the AUC was {auc['fedavg']:.3f} against {auc['local']:.3f}" in figures
    difference = re.search(r"difference was (\S+)", figures)[1].replace("\N{MINUS SIGN}", "-")
    assert float(difference) == pytest.approx(auc["fedavg"] - auc["local"], abs=5e-4)


def test_centres_without_a_result_are_named_and_not_counted():
    figures = answer(1, 2, {"A": 150, "B": 150, "tiny": 12, "gone": None})[1]
    assert figures.startswith("On 120 test patients at 2 centres")
    assert "So few centres make a pooled interval wide" in figures
    assert "This leaves out tiny and gone" in figures


def test_no_answer_when_all_is_withheld():
    verdict, federating, _ = answer(1, 2, {"A": 12, "B": 12})
    assert verdict.startswith("There is no answer")
    assert not re.search(r"\d", verdict + federating)


def test_external_centres_and_further_splits_do_not_enter_the_pool():
    plain = answer(1, 2, dict.fromkeys("ABC", 150))
    wider = answer(1, 2, dict.fromkeys("ABCX", 150), external=["X"], repeats=2)
    assert wider[:3] == plain[:3]
    assert wider[3].startswith("At the external centre X, the FedAvg signature, as fitted at 3 centres")


@pytest.mark.parametrize(("methods", "fix"), [(["fedavg"], 'add "local"'), (["local"], "add a federated")])
def test_without_both_sides_the_answer_says_what_to_add(methods, fix):
    assert fix in answer(1, 2, methods=methods)[2]


@pytest.mark.parametrize(("primary", "is_mixed"), [("frozen", True), ("fedavg", False)])
def test_a_lead_of_frozen_over_local_is_not_put_down_to_federating_alone(primary, is_mixed):
    analysis = {"primary_method": primary, "cross_center_methods": []}
    results = make_results(make_study(methods=["local", "fedavg", "frozen"], analysis=analysis), FIVE)
    assert ("not from federating alone" in on_federating(Findings(results))) == is_mixed


def test_federating_is_judged_on_the_primary_method_even_if_another_did_better():
    study = make_study(methods=["local", "fedavg", "fedprox"], analysis={"primary_method": "fedavg"})
    skills = {"local": 1.5, "fedavg": 0.2, "fedprox": 3}
    federating = headline(make_results(study, FIVE, skill=lambda method, model: skills[method]))[2]
    assert federating.startswith("Federating did worse than training alone: the test AUC of the FedAvg")
