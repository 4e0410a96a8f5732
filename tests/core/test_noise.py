"""Random numbers that follow from an image's pixels."""

import torch
from scipy import stats

from uqrun.core.noise import ImageNoise, drawing_from, normal_like


def near_twins(count):
    """Black images, but for one pixel of the least brightness."""
    return torch.eye(count, dtype=torch.uint8).view(count, 1, 1, count)


def test_the_numbers_are_uniform_and_unrelated_across_images_calls_and_seeds():
    images = near_twins(40)
    noises = [ImageNoise(images, seed) for seed in range(2)]
    rows = torch.cat([noise.uniform((40, 5000), "masks") for noise in noises for _ in range(2)])
    assert stats.kstest(rows.flatten(), "uniform").pvalue > 0.001
    between_rows = torch.corrcoef(rows) - torch.eye(len(rows))
    assert between_rows.abs().max() < 5 / 5000**0.5
    neighbours = torch.stack([rows[:, 1:].flatten(), rows[:, :-1].flatten()])
    assert torch.corrcoef(neighbours)[0, 1].abs() < 5 / rows.numel() ** 0.5


def test_a_method_gets_normal_numbers_that_follow_the_image():
    images = near_twins(300)

    def drawn(some):
        with drawing_from(ImageNoise(some, seed=0)):
            return normal_like(some.float())

    assert stats.kstest(drawn(images).flatten(), "norm").pvalue > 0.001
    assert torch.equal(drawn(images.flip(0)[:5]), drawn(images).flip(0)[:5])
