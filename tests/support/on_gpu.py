"""Running a test in a process of its own, on a real card or on the pretend one."""

import sys
from functools import partial
from pathlib import Path
from unittest import mock

import pretend_gpu
import pytest
import torch
from commands import DIGITS, ROADS, run
from processes import Process

# Each has several full batches in an epoch, and then a smaller one.
SMALL = {
    "segmentation": [*ROADS, "dataset.images=23", "trainer.batch_size=4"],
    "classification": [*DIGITS, "trainer.batch_size=64"],
}

EXACT = ["trainer.precision=fp32", "method=baseline"]


def trained(folder, *overrides):
    """The weights and the loss curve of a training with a store of its own."""
    run(folder, f"output_dir={folder}", *overrides)
    lines = Path(folder, "history.jsonl").read_text().splitlines()
    curve = [line.partition('"epoch"')[2] for line in lines]
    return Path(folder, "weights.safetensors").read_bytes(), curve


def counting_replays():
    replay = torch.cuda.CUDAGraph.replay
    return mock.patch.object(torch.cuda.CUDAGraph, "replay", autospec=True, side_effect=replay)


NO_CARD = 77


def run_test(test, arguments, markers, visible_cards):
    process = Process(partial(_run, test, arguments, markers), CUDA_VISIBLE_DEVICES=visible_cards)
    code = process.wait()
    if code == NO_CARD:
        pytest.skip("needs a real CUDA device")
    if code:
        pytest.fail(process.output, pytrace=False)


def _run(test, arguments, markers):
    if "pretend_gpu" in markers or not torch.cuda.is_available():
        if "real_gpu" in markers:
            sys.exit(NO_CARD)
        pretend_gpu.install()
    test(**arguments)
