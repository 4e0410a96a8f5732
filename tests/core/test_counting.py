import numpy as np
import pytest
import torch

from uqrun.core.counting import add_at


@pytest.mark.gpu
def test_sums_are_those_of_numpy_on_either_device():
    random = np.random.RandomState(0)
    for shape in [(5,), (2, 3, 1), (2, 7, 131), (1, 3, 4, 300)]:
        for bins in (3, 2**15, 2**20):  # the larger the table, the fewer its lanes
            block = random.randint(3, size=(shape[0], *[1] * (len(shape) - 1)))
            indices = (block, random.randint(3, size=shape), random.rand(*shape) < 0.5)
            weights = random.rand(*shape)
            expected = np.ones((3, bins, 2))
            np.add.at(expected, tuple(index.astype(int) for index in indices), weights)
            for device in ("cpu", "cuda"):
                totals = torch.ones(expected.shape, dtype=torch.float64, device=device)
                on_device = tuple(torch.from_numpy(index).to(device) for index in indices)
                add_at(totals, on_device, torch.from_numpy(weights).to(device))
                assert np.abs(totals.cpu().numpy() - expected).max() < 1e-9
