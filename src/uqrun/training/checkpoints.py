"""The checkpoint store. A recipe's folder has its state while it trains, and then its weights."""

import io
import json
import logging
import pickle
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from uqrun.models.weights import State, serialise
from uqrun.runtime.launch import Launch
from uqrun.storage.files import digest, file_digest, read_json, write_bytes, write_text

log = logging.getLogger(__name__)

DAMAGE = (zipfile.BadZipFile, pickle.UnpicklingError, ValueError, RuntimeError, EOFError)
TRAINING_PER_SAVING = 20  # an epoch's end is saved if training has taken this many times as long
BYTES_SAVED_PER_SECOND = 500e6  # a guess, which serves until a save has been timed


@dataclass(frozen=True)
class Store:
    folder: Path
    launch: Launch  # `retrain` trains once for all of its jobs
    retrain: bool

    def checkpoint(self, key: str) -> Checkpoint:
        return Checkpoint(self.folder / key)

    def checkpoints(self) -> list[Checkpoint]:
        return [Checkpoint(folder) for folder in self.folder.glob("*") if folder.is_dir()]

    def begin(self, checkpoint: Checkpoint, identity: dict[str, Any]) -> None:
        """Under `retrain`, only the command that began a training may go on with it."""
        if self.retrain and not self.launch.made(checkpoint.beginning()):
            checkpoint.set_state_aside()
        checkpoint.begin({**self.launch.signature(), "identity": identity})

    def reusable_record(self, checkpoint: Checkpoint) -> dict[str, Any] | None:
        record = checkpoint.record()
        if record and self.retrain and not self.launch.made(record):
            return None
        return record


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.key = folder.name
        self.lock = folder / "lock"
        self._record = folder / "done.json"
        self._beginning = folder / "begun.json"
        self._latest = folder / "state.pt"
        self._previous = folder / "state.previous.pt"
        self._saved_at = time.monotonic()
        self._saving_took = 0.0

    def begin(self, beginning: dict[str, Any]) -> None:
        write_text(self._beginning, json.dumps(beginning, indent=1, default=str))

    def beginning(self) -> dict[str, Any]:
        """What `begin` stored, or nothing."""
        try:
            return read_json(self._beginning)
        except OSError, ValueError:
            return {}

    def is_finished(self) -> bool:
        return self._record.exists()

    def set_state_aside(self) -> None:
        self._previous.unlink(missing_ok=True)
        if self._latest.exists():
            log.info("retrain=true starts afresh; the unfinished state stays in %s", self.folder)
            self._latest.replace(self.folder / "state.superseded.pt")

    def expect_to_save(self, state: State) -> None:
        self._saving_took = sum(one.nbytes for one in state.values()) / BYTES_SAVED_PER_SECOND

    def is_due(self, minutes: float, *, epoch_end: bool) -> bool:
        unsaved_seconds = time.monotonic() - self._saved_at
        if epoch_end and unsaved_seconds >= TRAINING_PER_SAVING * self._saving_took:
            return True
        return unsaved_seconds >= 60 * minutes

    def save_state(self, state: dict[str, Any]) -> None:
        started = time.monotonic()
        buffer = io.BytesIO()
        torch.save(state, buffer)
        write_bytes(self._latest, buffer.getbuffer(), keep_as=self._previous)
        self._saved_at = time.monotonic()
        self._saving_took = self._saved_at - started

    def load_state(self) -> dict[str, Any] | None:
        """The newest state that is whole."""
        for path in (self._latest, self._previous):
            if not path.exists():
                continue
            try:
                return _read_state(path.read_bytes())
            except DAMAGE as error:
                log.warning(
                    "The checkpoint %s is damaged (%s); going back to the one before it",
                    path,
                    error,
                )
                path.replace(path.with_suffix(".damaged"))
        return None

    def save_weights(self, name: str, state: State) -> str:
        """Returns the file's digest, for the record."""
        content = serialise(state)
        write_bytes(self._weights_file(name), content)
        return digest(content)

    def load_weights(self, name: str) -> State:
        return safetensors.torch.load(self._weights_file(name).read_bytes())

    def finish(self, record: dict[str, Any]) -> None:
        write_text(self._record, json.dumps(record, indent=1, default=str))
        self._previous.unlink(missing_ok=True)
        self._latest.unlink(missing_ok=True)

    def record(self) -> dict[str, Any] | None:
        """What `finish` stored, if every file that it names is still as it was written."""
        if not self._record.exists():
            return None
        try:
            record = read_json(self._record)
            for name, expected in record["files"].items():
                if file_digest(self._weights_file(name)) != expected:
                    raise ValueError(f"{name}.safetensors has changed")
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            log.warning("The checkpoint %s is damaged (%s); training it again", self.folder, error)
            return None
        return record

    def _weights_file(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"


def _read_state(content: bytes) -> dict[str, Any]:
    if zipfile.ZipFile(io.BytesIO(content)).testzip():  # torch.load does not look at the checksums
        raise ValueError("a checksum differs")
    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
