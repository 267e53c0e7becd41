import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedmed.models.views import apply_views
from fedmed.strategies.batches import Slices
from support.methods import CPU
from support.samples import make_samples


@given(st.integers(2, 70), st.integers(2, 33), st.integers(0, 1000))
def test_an_epoch_deals_each_slice_once_and_never_alone(count, batch_size, seed):
    batches = list(Slices(make_samples(count, size=4), CPU).epoch(batch_size, True, seed))
    sizes = [len(batch.labels) for batch in batches]
    assert sorted(torch.cat([batch.slices for batch in batches]).tolist()) == list(range(count))
    assert 2 <= min(sizes) <= max(sizes) <= max(batch_size, 3)
    assert max(sizes) - min(sizes) <= 1


def test_a_single_slice_is_doubled():
    (batch,) = Slices(make_samples(1), CPU).epoch(32, False, 0)
    assert batch.slices.tolist() == [0, 0]


def test_a_batch_holds_the_slices_and_views_that_it_names():
    samples = make_samples(20, slices=3)
    (batch,) = Slices(samples, CPU).epoch(60, True, 0)
    assert set(batch.views.tolist()) == set(range(8))
    np.testing.assert_array_equal(batch.labels, samples.slice_labels[batch.slices])
    expected = apply_views(torch.from_numpy(samples.images[batch.slices]), batch.views)
    torch.testing.assert_close(batch.images * 255, expected.float())


def test_the_seed_alone_sets_the_order_and_augmenting_can_be_off():
    slices = Slices(make_samples(20), CPU)
    first, again, other = (next(slices.epoch(20, False, seed)) for seed in (1, 1, 2))
    assert first.slices.tolist() == again.slices.tolist() != other.slices.tolist()
    assert not first.views.any()
