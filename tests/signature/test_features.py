from dataclasses import replace

import numpy as np
import pytest
import torch

from fedmed.models.network import weights_of
from fedmed.protocol.errors import FedmedError
from fedmed.signature.features import extract, feature_names
from fedmed.signature.scaling import log_roi_size, standardise, usable_deviation
from support.samples import make_samples
from support.signature import make_network


@pytest.fixture(scope="module")
def network():
    return make_network()


@pytest.mark.parametrize(("cbam", "count"), [(False, 3904), (True, 4449)])
def test_there_are_as_many_features_as_in_the_paper(cbam, count):
    network = make_network(cbam=cbam)
    assert extract(network, make_samples(2)).features.shape == (2, count)
    assert len(set(feature_names(network))) == count


def test_a_feature_is_its_filters_mean_over_space_and_slices(network):
    samples = make_samples(3, slices=2)
    deep, images = extract(network, samples), torch.from_numpy(samples.images) / 255
    with torch.no_grad():
        maps = network.backbone.layer2[0].conv1(network.taps(images)[1])
        probabilities = network(images).softmax(1)[:, 1]
    column = feature_names(network).index("layer2.0.conv1:17")
    np.testing.assert_allclose(deep.features[:, column], maps[:, 17].reshape(3, -1).mean(1), atol=1e-5)
    np.testing.assert_allclose(deep.network, probabilities.reshape(3, 2).mean(1), atol=1e-6)


def test_a_patients_values_do_not_depend_on_the_batch(network):
    samples = make_samples(44, slices=3)
    across_two_batches = np.arange(44) == 42
    together = extract(network, samples).subset(across_two_batches)
    alone = extract(network, samples.subset(across_two_batches))
    np.testing.assert_allclose(alone.features, together.features, atol=1e-5)
    np.testing.assert_allclose(alone.network, together.network, atol=1e-6)


def test_eight_views_make_the_features_blind_to_rotation(network):
    samples = make_samples(2)
    turned = replace(samples, images=np.rot90(samples.images, axes=(2, 3)).copy())
    assert not np.allclose(extract(network, samples).features, extract(network, turned).features, atol=1e-5)
    np.testing.assert_allclose(
        extract(network, samples, 8).features, extract(network, turned, 8).features, atol=1e-5
    )


def test_extracting_leaves_a_training_network_as_it_was():
    network = make_network().train()
    before = weights_of(network)
    extract(network, make_samples(4))
    assert network.training
    assert all(np.array_equal(array, before[name]) for name, array in weights_of(network).items())


def test_no_patients_give_no_rows(network):
    assert extract(network, make_samples(2).subset(np.zeros(2, bool))).features.shape == (0, 3904)


def test_a_broken_network_gives_a_message_and_no_scores():
    network = make_network()
    network.backbone.bn1.running_var.fill_(-1)
    with pytest.raises(FedmedError, match="overflows"):
        extract(network, make_samples(2))


def test_the_size_is_that_of_the_largest_slice():
    sizes = np.array([[2.0, 8.0], [4.0, 25.0], [np.nan, np.nan], [np.nan, np.nan]])
    samples = replace(make_samples(2, slices=2), roi_size_mm=sizes)
    np.testing.assert_allclose(np.exp(log_roi_size(samples)), [10, np.nan])


def test_rounding_noise_and_missing_values_count_as_average():
    mean = np.array([100.0, 0.0, 0.0, 0.0])
    deviation = usable_deviation(mean, np.array([1e-10, 4.0, 1.0, 1.0]))
    scores = standardise(np.array([[100.001, 3.0, np.nan, 1e9]]), mean, deviation)
    assert scores.tolist() == [[0, 1.5, 0, 6]]
