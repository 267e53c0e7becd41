import errno
import os
import re
from itertools import pairwise

import numpy as np
import pytest

from fedmed.client.gate import Gate
from fedmed.protocol.errors import FedmedError
from fedmed.strategies.run import Update
from fedmed.strategies.trainer import Trainer
from support.consortium import Consortium, Crash

pytestmark = pytest.mark.slow

# FedBN keeps state at the centres and momentum keeps it at the server, so a wrong round shows in the scores.
STATEFUL = {"methods": ["fedbn"], "rounds": 3, "training": "server_momentum = 0.5"}


@pytest.fixture(scope="module")
def unbroken(all_patients, tmp_path_factory):
    consortium = Consortium(
        tmp_path_factory.mktemp("unbroken"), all_patients[all_patients.center.isin(["A", "B"])]
    )
    consortium.set_up(**STATEFUL).run()
    return consortium.scores("A"), consortium.scores("B")


def assert_same_as(unbroken, consortium):
    assert consortium.scores("A").equals(unbroken[0])
    assert consortium.scores("B").equals(unbroken[1])


def crash_at(consortium, step, round_number=None):
    """Centre A has answered, and so has B, but the server never hears it."""

    def meddle(center, request, answer):
        reply = answer()
        if (center, request.step, getattr(request, "round", None)) == ("B", step, round_number):
            raise Crash
        return reply

    with pytest.raises(Crash):
        consortium.run(meddle)


def trained_rounds(consortium):
    return sorted({request.round for _, request in consortium.asked("train")})


def test_a_study_that_crashes_at_every_step_ends_as_an_unbroken_one(pair, unbroken, no_report):
    pair.set_up(**STATEFUL)
    for step, round_number in (("train", 1), ("train", 2), ("train", 3), ("fit", None), ("analyse", None)):
        crash_at(pair, step, round_number)
    pair.run()
    assert [event["round"] for event in pair.events("round")] == [1, 2, 3]
    assert_same_as(unbroken, pair)


@pytest.mark.parametrize("where", ["server", "centers/B"])
def test_a_truncated_checkpoint_costs_one_round(pair, unbroken, no_report, where):
    crash_at(pair.set_up(**STATEFUL), "train", 3)
    (checkpoint,) = (pair.out / where).rglob("round-00002.safetensors")
    os.truncate(checkpoint, checkpoint.stat().st_size // 2)
    # What a kill in the middle of the next write leaves behind.
    checkpoint.with_name(".round-00003.safetensors.0123abcd.partial").write_bytes(b"half")
    pair.forget_replies()
    pair.run()
    assert list(pair.out.rglob("*.partial")) == []
    assert trained_rounds(pair) == [2, 3]
    assert "damaged" in pair.events("damaged")[0]["text"]
    kept = sorted(file.stem for file in pair.kit("B").root.rglob("round-*.safetensors"))
    assert kept == ["round-00002", "round-00003"]
    assert_same_as(unbroken, pair)


def test_a_centre_that_lost_every_checkpoint_is_named(pair):
    crash_at(pair.set_up(**STATEFUL | {"rounds": 4}), "train", 4)
    for checkpoint in pair.kit("B").root.rglob("round-*.safetensors"):
        checkpoint.unlink()
    with pytest.raises(FedmedError, match=r"Centre B's checkpoint of FedBN is damaged or missing.*delete"):
        pair.run()


@pytest.mark.parametrize(
    ("where", "message"),
    [("server", "No space left on device"), ("B", "Centre B cannot go on: its disk is full")],
)
def test_a_full_disk_is_named_and_costs_one_round(pair, unbroken, no_report, monkeypatch, where, message):
    sync = os.fsync

    def full(descriptor):
        name = os.path.realpath(f"/proc/self/fd/{descriptor}")
        if f"/{where}/" in name and "round-00002" in name:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    pair.set_up(**STATEFUL)
    with monkeypatch.context() as patch, pytest.raises(FedmedError, match=message):
        patch.setattr(os, "fsync", full)
        pair.run()
    assert list(pair.out.rglob("*.partial")) == []
    pair.run()
    assert trained_rounds(pair) == [2, 3]
    assert_same_as(unbroken, pair)


def test_a_lost_request_is_sent_again_and_a_reply_signed_by_another_centre_is_refused(
    pair, unbroken, no_report
):
    troubles = {1: "lost", 2: "forged"}

    def meddle(center, request, answer):
        trouble = troubles.pop(request.round, None) if (center, request.step) == ("A", "train") else None
        if trouble == "lost":
            answer()
            pair.link.tokens["A"] += 1
            return None
        return answer(by="B") if trouble == "forged" else answer()

    pair.set_up(**STATEFUL).run(meddle)
    assert [(event["center"], event["reason"]) for event in pair.events("refused")] == [("A", "signature")]
    assert_same_as(unbroken, pair)


def test_a_bad_update_is_left_out_and_named(pair, no_report, monkeypatch):
    train, downloads = Trainer.train, []

    def spoil(self, round_number, download):
        update = train(self, round_number, download)
        if self.center == "A":
            downloads.append((download["shared/head.bias"], update.arrays["weights/head.bias"]))
            return update
        bias = np.float32([[np.nan, 0], [np.inf, 0], [0, 0, 0], [0, 0]][round_number - 1])
        return Update(update.arrays | {"weights/head.bias": bias}, update.samples, update.metrics)

    monkeypatch.setattr(Trainer, "train", spoil)
    rounds = pair.set_up(rounds=4, tables="[federation]\nquorum = 1").run().trainings[0].rounds

    reasons = ["its weights hold NaN or infinity, so training has diverged: lower learning_rate"] * 2 + [
        "its arrays have the wrong names or shapes"
    ]
    assert [record.absent for record in rounds] == [*({"B": reason} for reason in reasons), {}]
    assert [event["text"] for event in pair.events("refused")] == [
        f"Left out centre B: {r}." for r in reasons
    ]
    for (_, sent), (received, _) in pairwise(downloads):
        np.testing.assert_allclose(received, sent, atol=1e-12)


@pytest.mark.parametrize(
    ("step", "name", "spoil", "reason"),
    [
        ("sum_features", "0/sum", lambda array: array[1:], "its arrays have the wrong names or shapes"),
        (
            "sum_features",
            "0/gradient",
            lambda array: array.astype(np.uint32),
            "its arrays have the wrong names or shapes",
        ),
        ("synthesize", "labels", lambda array: array[1:], "its images have the wrong shape"),
    ],
)
def test_other_bad_arrays_are_left_out_too(pair, no_report, monkeypatch, step, name, spoil, reason):
    release = Gate.release

    def spoiling(self, asked, reply, arrays, policy):
        if (self.center, asked.request().step) == ("B", step) and name in arrays:
            arrays = {**arrays, name: spoil(arrays[name])}
        return release(self, asked, reply, arrays, policy)

    monkeypatch.setattr(Gate, "release", spoiling)
    pair.set_up(
        methods=["rflm" if step == "synthesize" else "fedavg"], rounds=1, tables="[federation]\nquorum = 1"
    ).run()

    assert [event["text"] for event in pair.events("refused")] == [f"Left out centre B: {reason}."]
    assert "shared_signature" in set(pair.scores("A").model)
    assert np.isfinite(pair.scores("A").score).all()


def test_an_absent_centre_rejoins_and_the_report_shows_its_absence(trio):
    def meddle(center, request, answer):
        reply = answer()
        return None if (center, request.step) == ("C", "train") and request.round in (2, 3) else reply

    quorum = "[federation]\nquorum = 2\ndeadline_seconds = 0.1"
    results = trio.set_up(methods=["fedbn"], rounds=4, tables=quorum).run(meddle)

    assert [list(record.absent) for record in results.trainings[0].rounds] == [[], ["C"], ["C"], []]
    assert [request.run.accepted for center, request in trio.asked("train") if center == "C"] == [(), (1,)]
    assert set(trio.results().center) == {"A", "B", "C"}
    assert "it did not answer before the deadline" in (trio.server / "report.html").read_text()


def test_a_centre_of_three_patients_or_one_class_does_not_stop_the_study(trio, capsys):
    patients = trio.patients
    unwanted = (patients.center == "B") & (patients.label == "benign")
    trio.patients = patients[~unwanted].drop(patients.index[patients.center == "C"][3:])
    results = trio.set_up(methods=["rflm", "pfls"], lent=["pfls"]).run()

    assert all(list(record.metrics) == ["A", "B", "C"] for one in results.trainings for record in one.rounds)
    assert all(record.metrics["C"] == {} for one in results.trainings for record in one.rounds)
    table = trio.results().query("model == 'network' and split == 'test'")
    assert table.groupby("center").auc.count().to_dict() == {"A": 2, "B": 0, "C": 0}
    assert table.query("center == 'C'").patients.isna().all()
    assert len(trio.scores("C").patient_id.unique()) == 3
    log = capsys.readouterr().out
    assert len(re.findall(r"Adjacency:\s+A +B +C\n(?: +[ABC](?: +[01]\.\d\d){3}\n){3}", log)) == 2
    assert re.search(r"A +loss \S+ +key layers .+; kept \d+% of slices", log)
