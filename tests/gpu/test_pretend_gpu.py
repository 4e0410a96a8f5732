"""Faults planted in uqrun, which run on a CPU and which the pretend GPU must catch."""

from pathlib import Path
from unittest import mock

import pytest
import torch
from commands import ROADS, run
from on_gpu import EXACT, SMALL, trained
from pretend_gpu import card

from uqrun.losses.base import Loss
from uqrun.methods.baseline import Baseline

pytestmark = pytest.mark.pretend_gpu


FAULTS = {
    "a tensor on the host": (lambda x: x + torch.zeros(x.shape), "same device"),
    "a host tensor under a device index": (lambda x: torch.ones(9)[x.long() * 0], "same device"),
    "numpy without cpu": (lambda x: x.numpy(), "numpy"),
    "the host's generator": (lambda x: x.normal_(generator=torch.Generator()), "generator"),
}


def failure(*overrides):
    with pytest.raises(SystemExit):
        run("run", *ROADS, "method=baseline", *overrides)
    return Path("run/run.log").read_text().partition("Error: ")[2].splitlines()[0]


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_of_placement_fails(name):
    fault, message = FAULTS[name]

    def draws(method, x):
        fault(x.clone())
        yield method.network(x)

    with mock.patch.object(Baseline, "draws", draws):
        run("fine", *ROADS, "method=baseline", "trainer.epochs=0", "trainer=cpu")
        assert message in failure("trainer.epochs=0")


def test_a_loss_that_was_left_on_the_host_fails():
    with mock.patch.object(Loss, "to", lambda loss, _device: loss):
        assert "same device" in failure("loss.class_weights=enet")


def test_optimizer_state_in_another_layout_fails():
    zeros_like = torch.zeros_like
    with mock.patch.object(torch, "zeros_like", lambda like: zeros_like(like).contiguous()):
        assert "layout" in failure("optimizer=sgd")


def test_a_python_number_is_frozen_into_a_graph():
    forward = Loss.forward
    calls = []

    def growing(loss, outputs, labels):
        calls.append(None)
        return forward(loss, outputs * (1 + len(calls) / 100), labels)

    command = [*SMALL["classification"], *EXACT, "optimizer=sgd"]
    with mock.patch.object(Loss, "forward", growing):
        plain = trained("plain", *command, "trainer.compile=off")
        calls.clear()
        assert trained("graphed", *command) != plain


def test_a_generator_that_was_not_seeded_shows():
    command = [*SMALL["classification"], *EXACT]
    with mock.patch.object(torch.cuda, "manual_seed"):
        assert trained("first", *command) != trained("second", *command)


def test_a_failed_capture_spoils_the_generator():
    with pytest.raises(RuntimeError, match="during capture"):
        with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=torch.cuda.Stream()):
            torch.ones(1, device="cuda").item()
    with pytest.raises(RuntimeError, match="Offset increment"):
        torch.rand(1, device="cuda")


def test_a_training_step_never_waits_for_the_card():
    waits = []
    for batch_size in (4, 2):
        card.waits.clear()
        run(
            "run",
            *ROADS,
            "trainer.epochs=1",
            "trainer.compile=off",
            f"trainer.batch_size={batch_size}",
        )
        waits.append(card.waits.total())
    assert waits[0] >= waits[1] > 0
