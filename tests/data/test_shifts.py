"""Shifts and augmentation."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from commands import DIGITS, run
from scipy import ndimage

from uqrun.core.task import IGNORE
from uqrun.data.augment import Augmentation
from uqrun.data.shifts import SHIFTS, Shift


def batch(channels=3, size=(24, 24)):
    torch.manual_seed(0)
    coarse = torch.randint(0, 256, (5, channels, 6, 6)).float()
    images = torch.nn.functional.interpolate(coarse, size, mode="bilinear").byte()
    return images, images[:, 0].long()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", SHIFTS)
def test_a_shift_grows_with_severity_and_depends_on_neither_seed_nor_batch(name, channels):
    images, labels = batch(channels, (31, 45))
    shifted = [Shift(name, severity)(images, labels)[0] for severity in (1, 3, 5)]
    distances = [float((one.float() - images).abs().mean()) for one in shifted]
    if name == "rotate":  # past a small angle, a turned picture is no further from where it was
        assert min(distances) > 0
    else:
        assert 0 < distances[0] < distances[1] < distances[2]
    torch.manual_seed(99)
    alone = Shift(name, 3)(images[3:4], labels[3:4])[0]
    torch.testing.assert_close(alone[0], shifted[1][3], atol=1, rtol=0)


def test_noise_is_normal_and_differs_between_images():
    grey = torch.full((2, 1, 200, 200), 128, dtype=torch.uint8)
    grey[1, 0, 0, 0] += 1
    noise = (Shift("noise", 1)(grey, torch.zeros(2))[0].float() - 128).flatten(1)
    assert float(noise.std()) == pytest.approx(255 * 0.08, rel=0.02)
    assert abs(np.corrcoef(noise)[0, 1]) < 0.02
    assert abs(np.corrcoef(noise[0, 1:], noise[0, :-1])[0, 1]) < 0.02


@pytest.mark.parametrize("severity", [1, 2, 3, 4, 5])
def test_rotation_matches_scipy(severity):
    images, labels = batch(size=(31, 45))
    turned, _ = Shift("rotate", severity)(images, labels)
    expected = ndimage.rotate(
        images.float(), 22.5 * severity, axes=(2, 3), reshape=False, order=1, mode="grid-constant"
    )
    np.testing.assert_allclose(turned, expected, atol=0.51)


def test_rotation_moves_the_masks_too():
    images, labels = batch()
    turned, masks = Shift("rotate", 4)(images, labels)
    assert torch.equal(turned, images.rot90(1, (2, 3)))
    assert torch.equal(masks, labels.rot90(1, (1, 2)))
    assert (Shift("rotate", 2)(images, labels)[1][:, 0, 0] == IGNORE).all()


def test_crops_flips_and_shifts_copy_pixels_with_their_labels():
    images, labels = batch(size=(21, 30))
    images, labels = images[:1].expand(64, -1, -1, -1), labels[:1].expand(64, -1, -1)
    augment = replace(Augmentation.none(), crop=(10, 15), flip=True, shift=2)
    moved, masks = augment(images, labels)
    torch.testing.assert_close(moved[:, 0], masks.clamp(min=0).float(), atol=0.01, rtol=0)
    assert len(masks.unique(dim=0)) > 50


def test_shifted_sets_are_the_same_for_every_method_and_seed():
    command = *DIGITS, "trainer.epochs=0", "shifts=[noise,rotate]", "severities=[1,4]"
    one, other = (
        run("one", *command)["results"],
        run("other", *command, "seed=1", "method=dec")["results"],
    )
    assert list(one) == ["test", "ood", "noise_1", "noise_4", "rotate_1", "rotate_4"]
    assert [result["fingerprint"] for result in one.values()] == [
        result["fingerprint"] for result in other.values()
    ]
    assert len({result["fingerprint"] for result in one.values()}) == 6
