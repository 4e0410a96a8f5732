"""One recipe's folder in the checkpoint store: its state while it trains, and its weights once it is done."""

import io
import logging
import pickle
import time
import zipfile
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from uqrun.files import digest, read_json, write_bytes, write_json
from uqrun.models.weights import State, serialise

log = logging.getLogger(__name__)


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.folder, self.key = folder, folder.name
        self._latest, self._previous = folder / "state.pt", folder / "state.previous.pt"
        self._saved_at, self._save_took = time.monotonic(), 0.0

    def is_due(self, minutes: float, epoch_end: bool) -> bool:
        """After every epoch, unless saving would take over a twentieth of the time, and every so often within one."""
        waited = time.monotonic() - self._saved_at
        return waited >= 60 * minutes or (epoch_end and waited >= 20 * self._save_took)

    def save_state(self, state: dict[str, Any]) -> None:
        started, buffer = time.monotonic(), io.BytesIO()
        torch.save(state, buffer)
        write_bytes(self._latest, buffer.getbuffer(), keep_as=self._previous)
        self._saved_at = time.monotonic()
        self._save_took = self._saved_at - started

    def load_state(self) -> dict[str, Any] | None:
        """The newest state that is whole."""
        for path in self._latest, self._previous:
            if not path.exists():
                continue
            content = io.BytesIO(path.read_bytes())
            try:
                if zipfile.ZipFile(content).testzip():  # torch.load does not look at the checksums
                    raise ValueError("a checksum differs")
                content.seek(0)
                return torch.load(content, map_location="cpu", weights_only=True)
            except (zipfile.BadZipFile, pickle.UnpicklingError, ValueError, RuntimeError, EOFError) as error:
                log.warning("The checkpoint %s is damaged (%s); going back to the one before it", path, error)
                path.replace(path.with_suffix(".damaged"))
        return None

    def save_weights(self, name: str, state: State) -> str:
        """Returns the file's digest, for the record."""
        content = serialise(state)
        write_bytes(self.folder / f"{name}.safetensors", content)
        return digest(content)

    def load_weights(self, name: str) -> State:
        return safetensors.torch.load((self.folder / f"{name}.safetensors").read_bytes())

    def finish(self, record: dict[str, Any]) -> None:
        write_json(self.folder / "done.json", record)
        self._previous.unlink(missing_ok=True)
        self._latest.unlink(missing_ok=True)

    def record(self) -> dict[str, Any] | None:
        """What `finish` stored, if every file that it names is still as it was written."""
        if not (self.folder / "done.json").exists():
            return None
        try:
            record = read_json(self.folder / "done.json")
            for name, expected in record["files"].items():
                if digest((self.folder / f"{name}.safetensors").read_bytes()) != expected:
                    raise ValueError(f"{name}.safetensors has changed")
        except (FileNotFoundError, ValueError) as error:
            log.warning("The checkpoint %s is damaged (%s); training it again", self.folder, error)
            return None
        return record
