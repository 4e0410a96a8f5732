from types import SimpleNamespace

import pytest
import torch
from parts import Tta, make_task
from torch import nn


@pytest.mark.parametrize("flip", [False, True])
def test_tta_undoes_its_views_on_masks(flip):
    torch.manual_seed(0)
    method, spec = Tta(shift=0.2, scale=0.2), make_task(segmentation=True, size=(25, 40), flip=flip)
    state = method.fit(SimpleNamespace(data=SimpleNamespace(task=spec)))
    assert (state["views"][:, 1] < 0).sum() == 4 * flip
    method.setup(nn.Identity(), state, spec)
    ramps = torch.stack(
        [*torch.meshgrid(torch.arange(25.0), torch.arange(40.0), indexing="ij"), torch.ones(25, 40)]
    )[None]
    for outputs in method.draws(ramps):
        torch.testing.assert_close(
            outputs[..., 2:-2, 2:-2], ramps[..., 2:-2, 2:-2], atol=1e-3, rtol=0
        )
        torch.testing.assert_close(outputs, ramps, atol=0.8, rtol=0)
