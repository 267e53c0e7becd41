import re
import weakref

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from fedmed.models.encoders import TAP_NAMES
from fedmed.models.network import weights_of
from fedmed.protocol.arrays import all_finite, group, layout_of, nest, pack, unpack
from fedmed.strategies.pfls import PflsSettings
from fedmed.strategies.run import Update
from fedmed.strategies.trainer import Trainer
from support.methods import combine
from support.pfls import pfls_rounds
from support.samples import make_samples

pytestmark = pytest.mark.slow

KEY_PREFIXES = ("backbone.conv1.", "backbone.bn1.", "backbone.layer2.1.", "backbone.layer4.1.")


def unchanged(before, after):
    return {name for name in before if np.array_equal(before[name], after[name])}


def favour_stem_and_even_stages(trainer):
    for layers in trainer.rktm.weights.layers:
        layers.bias.data = torch.tensor([3.0, 1, 2, 1, 4])


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_f_g_and_the_projections_all_learn(tmp_path, preset):
    rounds = pfls_rounds(tmp_path, preset=preset)
    rktm = rounds.trainers["A"].rktm
    modules = torch.nn.ModuleList([rktm.weights, rktm.student.projections])
    before, teacher = weights_of(modules), weights_of(rktm.maps.teacher)
    rounds.play(1)
    assert unchanged(before, weights_of(modules)) == set()
    np.testing.assert_equal(weights_of(rktm.maps.teacher), teacher)


def test_key_layers_are_bit_identical_across_stage_two_and_learn_again_afterwards(tmp_path):
    rounds = pfls_rounds(tmp_path)
    trainer = rounds.trainers["A"]
    favour_stem_and_even_stages(trainer)
    metrics = trainer.learn_from_teacher(2)
    assert trainer.key_layers == ["stage4", "stem", "stage2"]
    assert [metrics[f"layer_weight/{name}"] for name in TAP_NAMES] == pytest.approx([3, 1, 2, 1, 4])

    before = weights_of(trainer.network)
    trainer.learn_from_centers(2, rounds.aggregator.download("A"), metrics["loss"])
    after = weights_of(trainer.network)
    assert unchanged(before, after) == {name for name in before if name.startswith(KEY_PREFIXES)}
    trainer.learn_from_teacher(3)
    assert unchanged(after, weights_of(trainer.network)) == set()


@pytest.mark.parametrize(
    ("settings", "personal"),
    [
        ({}, ()),
        ({"final_weights": "own"}, KEY_PREFIXES),
        ({"final_weights": "own", "key_layers": 0}, ()),
        ({"restart_from_shared": False}, ("",)),
    ],
)
def test_which_layers_restart_from_the_shared_network(tmp_path, settings, personal):
    rounds = pfls_rounds(tmp_path, **settings)
    trainer = rounds.trainers["A"]
    favour_stem_and_even_stages(trainer)
    rounds.play(1)
    own = weights_of(trainer.network)
    shared = {name: np.asarray(value + 1) for name, value in own.items()}
    trainer.receive(nest("shared", shared))
    expected = {name: (own if name.startswith(personal) else shared)[name] for name in own}
    np.testing.assert_equal(weights_of(trainer.network), expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"local_epochs": 2, "batch_size": 3},
        {"preset": "paper"},
        {"final_weights": "own", "encoder": "tiny"},
        {"restart_from_shared": False, "encoder": "tiny"},
    ],
)
def test_a_restored_trainer_with_a_cold_cache_repeats_a_round_exactly(tmp_path, settings):
    rounds = pfls_rounds(tmp_path, **settings)
    rounds.play(1)
    unbroken, restored = rounds.trainers["A"], pfls_rounds(tmp_path, **settings).trainers["A"]
    restored.restore(unpack(pack(unbroken.state())))
    # Round 5 comes back to the views that round 1 cached.
    first, second = (trainer.train(5, rounds.aggregator.download("A")) for trainer in (unbroken, restored))
    assert first.metrics == second.metrics
    assert pack(first.arrays) == pack(second.arrays)
    assert pack(unbroken.state()) == pack(restored.state())


def test_a_network_that_is_never_read_again_is_not_stored(tmp_path):
    rounds = pfls_rounds(tmp_path, encoder="tiny")
    rounds.play(1)
    assert not group("network", rounds.trainers["A"].state())


def test_the_final_state_is_smaller_and_gives_the_same_network(tmp_path):
    rounds = pfls_rounds(tmp_path, final_weights="own")
    rounds.play(1)
    trained, restored = rounds.trainers["A"], pfls_rounds(tmp_path, final_weights="own").trainers["A"]
    assert trained.final_state().keys() < trained.state().keys()
    restored.restore(unpack(pack(trained.final_state())))
    np.testing.assert_equal(*(weights_of(one.final_network({})) for one in (trained, restored)))


def test_the_meta_step_runs_on_the_first_batch_and_then_at_its_interval(tmp_path):
    rounds = pfls_rounds(tmp_path, centers=[("A", 10)], batch_size=2, meta_every=3)
    rounds.play(1)
    assert rounds.trainers["A"].state()["rktm/adam/0/step"] == 2


def test_stage_two_starts_in_round_two_and_tiny_centres_take_part(tmp_path):
    rounds = pfls_rounds(
        tmp_path, centers=[("one", 1), ("three", 3)], final_weights="own", own_statistics=False
    )
    assert all("kept" not in remark for remark in rounds.play(1).remarks.values())
    for center, trainer in rounds.trainers.items():
        update = trainer.train(2, rounds.aggregator.download(center))
        assert all_finite(update.arrays)
        assert layout_of(group("weights", update.arrays)) == layout_of(rounds.aggregator.shared)
        assert {"loss", "match_loss", "distillation_loss", "kept"} <= update.metrics.keys()
        assert all(re.fullmatch(r"[a-z0-9_/]{1,40}", k) and np.isfinite(v) for k, v in update.metrics.items())
        np.testing.assert_equal(weights_of(rounds.final_network(center)), group("weights", update.arrays))


def test_a_centre_ends_with_the_shared_weights_under_its_own_statistics(tmp_path):
    rounds = pfls_rounds(tmp_path, centers=[("A", 4), ("B", 6)], encoder="tiny")
    rounds.play(1)
    final, shared = weights_of(rounds.final_network("A")), rounds.aggregator.shared
    differing = {name for name in shared if not np.array_equal(final[name], shared[name])}
    assert {name.rpartition(".")[2] for name in differing} == {
        "running_mean",
        "running_var",
        "num_batches_tracked",
    }


def test_a_centre_that_missed_every_round_ends_with_the_shared_network(tmp_path):
    rounds = pfls_rounds(tmp_path, rktm=False, final_weights="own", own_statistics=False)
    trainer, shared = rounds.trainers["A"], rounds.aggregator.shared
    trainer.restore(trainer.state())
    shared["head.bias"] += 1
    np.testing.assert_equal(weights_of(rounds.final_network("A")), shared)


def test_without_either_module_it_is_fedavg(tmp_path):
    rounds = pfls_rounds(tmp_path, rktm=False, ksdl=False, teacher="no/such-model")
    trainer, download = rounds.trainers["A"], rounds.aggregator.download("A")
    plain = Trainer(trainer.run, "A", trainer.samples, trainer.device, tmp_path)
    trainer.train(1, download)
    assert pack(trainer.train(2, download).arrays) == pack(plain.train(2, download).arrays)


def test_the_teacher_is_listed_only_when_it_is_used():
    assert PflsSettings().pretrained_models() == ("timm/resnet18.a1_in1k", "facebook/dinov2-small")
    assert PflsSettings(rktm=False).pretrained_models() == ("timm/resnet18.a1_in1k",)


@pytest.mark.parametrize(("average", "expected"), [("by_samples", 4.0), ("equally", 3.0)])
def test_the_server_averages_and_shows_what_the_centres_chose(tmp_path, average, expected):
    aggregator = pfls_rounds(tmp_path, centers=[("A", 2), ("B", 2), ("C", 2)], average=average).aggregator
    metrics = {"loss": 1, "key_layer/stem": 1, "key_layer/stage1": 0, "key_layer/stage3": 1, "kept": 0.874}
    weights = {f"weights/{name}": value for name, value in aggregator.shared.items()}
    exhibits = combine(
        aggregator,
        2,
        {
            "A": Update(
                weights | {"weights/head.bias": np.full(2, 1.0)}, 10, metrics | {"layer_weight/stem": 1.5}
            ),
            "C": Update(weights | {"weights/head.bias": np.full(2, 5.0)}, 30, {"loss": 1}),
        },
    )
    assert aggregator.shared["head.bias"].tolist() == [expected] * 2
    assert exhibits.remarks == {"A": "key layers stem, stage3; kept 87% of slices"}
    (matrix,) = exhibits.matrices
    assert (matrix.rows, [row[0] for row in matrix.values]) == (("A", "B", "C"), [1.5, None, None])


def test_a_trainer_and_its_pixels_are_freed_as_soon_as_it_is_dropped(tmp_path, without_collector):
    rounds = pfls_rounds(tmp_path)
    rounds.play(1)
    rounds.play(2)
    slices = weakref.ref(rounds.trainers.pop("A").slices)
    assert slices() is None


def test_it_learns_to_tell_unseen_patients_apart(tmp_path):
    rounds = pfls_rounds(tmp_path, centers=[("A", 32), ("B", 24)], batch_size=8, encoder="tiny")
    for round_number in range(1, 7):
        rounds.play(round_number)
    unseen = make_samples(40, seed=99)
    with torch.no_grad():
        scores = rounds.final_network("B")(torch.from_numpy(unseen.images) / 255).softmax(1)[:, 1].numpy()
    assert roc_auc_score(unseen.labels, scores) > 0.85
