"""`uqrun.load(...).predict` on images in memory."""

from pathlib import Path

import numpy as np
import pytest
import torch
from commands import ROADS, run
from generated import save, scene
from PIL import Image

import uqrun
from uqrun.errors import Refusal


@pytest.fixture
def saved_run(store):
    run("run", store, *ROADS)
    return uqrun.load("run")


def test_an_array_gives_what_its_file_gives(saved_run):
    array = np.random.RandomState(0).randint(0, 256, (20, 30, 3), np.uint8)
    save(Path("file.png"), array)
    tensor = torch.from_numpy(array).permute(2, 0, 1)
    rgba = np.dstack([array, np.full((20, 30), 255, np.uint8)])
    before = torch.get_rng_state()
    of_file, *others = saved_run.predict(["file.png", array, Image.fromarray(array), tensor, rgba])
    others += [*saved_run.predict(array), *saved_run.predict(np.stack([array, array]))]
    assert [one.path for one in others] == [None] * 7
    for one in others:
        assert one.size == (20, 30)
        np.testing.assert_allclose(one.probs, of_file.probs, atol=1e-6)
    assert torch.equal(torch.get_rng_state(), before)


def test_an_array_that_is_not_pixels_is_named_after_the_others(saved_run):
    image, _ = scene(0)
    predictions = saved_run.predict([image / 255, image, np.zeros((9, 9, 7), np.uint8)])
    assert next(predictions).size == (12, 16)
    with pytest.raises(Refusal, match=r"input 0: .* give uint8.*\n.*input 2: its shape"):
        next(predictions)
