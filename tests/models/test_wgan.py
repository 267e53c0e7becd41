import pytest
import torch

from fedmed.models.wgan import NOISE_INPUTS, Critic, Generator, gradient_penalty

REAL, FAKE, LABELS = torch.full((2, 1, 2, 2), 2.0), torch.full((2, 1, 2, 2), 1.0), torch.tensor([0, 1])


def test_the_penalty_is_taken_between_real_and_fake():
    def critic(images, labels):
        return images.square().sum((1, 2, 3)) / 2

    # Its gradient is the image itself: four pixels of 1.25 have the length 2.5, and four of 2 the length 4.
    penalty = gradient_penalty(critic, REAL, FAKE, LABELS, torch.tensor([0.25, 1.0]))
    assert penalty.item() == pytest.approx((1.5**2 + 3**2) / 2)


def test_the_penalty_trains_the_critic():
    weights = torch.tensor([[3.0, 0.0], [0.0, 4.0]], requires_grad=True)
    penalty = gradient_penalty(lambda x, _: (x * weights).sum((1, 2, 3)), REAL, FAKE, LABELS, torch.ones(2))
    penalty.backward()
    assert penalty.item() == pytest.approx((5 - 1) ** 2)
    torch.testing.assert_close(weights.grad, 2 * (5 - 1) * weights.detach() / 5)


@pytest.mark.parametrize(("channels", "size"), [(1, 16), (3, 56)])
def test_generator_and_critic_fit_together_and_heed_the_class(channels, size):
    images = Generator(channels, size, 4)(torch.ones(2, NOISE_INPUTS), LABELS)
    assert images.shape == (2, channels, size, size)
    assert not torch.equal(images[0], images[1])
    negative, positive = Critic(channels, size, 4)(images[[0, 0]], LABELS)
    assert negative != positive
