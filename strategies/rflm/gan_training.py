"""Training a centre's WGAN-GP. Neither the generator nor the critic ever leaves the centre."""

import logging

import torch
from torch import Tensor

from fedmed.models.views import VIEWS, apply_views
from fedmed.models.wgan import NOISE_INPUTS, Critic, Generator, gradient_penalty
from fedmed.strategies.rflm import RFLMSettings
from fedmed.strategies.run import seeded

BATCH_SIZE = 16
CRITIC_STEPS = 5
PENALTY = 10
STEPS_PER_LOG_LINE = 1000

logger = logging.getLogger(__name__)


def train_generator(images: Tensor, labels: Tensor, settings: RFLMSettings, seed: int) -> Generator:
    """From (N, C, S, S) uint8 images and their labels, on the device where they lie."""
    device, shape = images.device, (images.shape[1], images.shape[2], settings.gan_width)
    with seeded(seed):
        generator, critic = Generator(*shape).to(device), Critic(*shape).to(device)
    generator_optimizer, critic_optimizer = (
        torch.optim.Adam(part.parameters(), settings.gan_learning_rate, settings.gan_betas, fused=True)
        for part in (generator, critic)
    )
    random = torch.Generator(device).manual_seed(seed)
    # Both classes are drawn equally often, so that a rare one is learned too.
    cumulative = (1 / labels.bincount()[labels].double()).cumsum(0)
    count = (CRITIC_STEPS + 1) * BATCH_SIZE

    for step in range(1, settings.gan_steps + 1):
        draws = torch.rand(count, generator=random, device=device) * cumulative[-1]
        chosen = torch.searchsorted(cumulative, draws).view(-1, BATCH_SIZE)
        noise = torch.randn(*chosen.shape, NOISE_INPUTS, generator=random, device=device)
        for slices, inputs in zip(chosen[:-1], noise[:-1], strict=True):
            views = torch.randint(VIEWS, (BATCH_SIZE,), generator=random, device=device)
            shares = torch.rand(BATCH_SIZE, generator=random, device=device)
            real, classes = apply_views(images[slices], views) / 255, labels[slices]
            with torch.no_grad():
                fake = generator(inputs, classes)
            real_scores, fake_scores = critic(torch.cat([real, fake]), classes.repeat(2)).chunk(2)
            penalty = gradient_penalty(critic, real, fake, classes, shares)
            critic_optimizer.zero_grad()
            (fake_scores.mean() - real_scores.mean() + PENALTY * penalty).backward()
            critic_optimizer.step()

        classes = labels[chosen[-1]]
        loss = -critic(generator(noise[-1], classes), classes).mean()
        generator_optimizer.zero_grad()
        loss.backward(inputs=list(generator.parameters()))
        generator_optimizer.step()
        if step % STEPS_PER_LOG_LINE == 0:
            logger.info("Training the image generator: step %d of %d", step, settings.gan_steps)
    return generator
