"""The state of the pretend card, which tests may read and change."""

import traceback
from collections import Counter
from dataclasses import dataclass, field

import torch


@dataclass
class Card:
    count: int = 1
    index: int = 0
    free_bytes: int = 2**36
    has_bf16: bool = True
    has_kernels: bool = True  # false for a card that is too old for this build of torch
    stream: object = None
    generator: torch.Generator = field(default_factory=torch.Generator)
    generator_is_capturing: bool = False  # a failed capture leaves this true
    capture: object = None  # the graph that is being captured
    graphs: set = field(default_factory=set)  # those that hold their private memory
    replays: int = 0
    waits: Counter = field(default_factory=Counter)  # by the line of uqrun that waited
    observers: list = field(default_factory=list)  # each is called with every operator that runs

    @property
    def device(self):
        return torch.device("cuda", self.index)

    def wait(self, operator):
        """The host waits for the device, which a capture does not survive."""
        if self.capture:
            self.capture.invalidated = True
            raise RuntimeError(f"CUDA error: {operator} is not permitted when stream is capturing")
        for frame, line in traceback.walk_stack(None):
            _, inside, file = frame.f_code.co_filename.rpartition("/uqrun/")
            if inside:
                self.waits[f"{file}:{line}"] += 1
                return


card = Card()
