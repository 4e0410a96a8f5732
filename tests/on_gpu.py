"""Running a test in a process of its own, on a real card or on the pretend one."""

import sys
from functools import partial

import pretend_gpu
import pytest
import torch
from helpers import Process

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
