"""TensorBoard's copy of a run's history and results."""

from pathlib import Path
from typing import Any


class TensorBoardLog:
    def __init__(self, folder: Path) -> None:
        from tensorboard.summary import Writer  # an extra

        self._writer = Writer(str(folder))
        self._network_numbers: dict[str, int] = {}

    def add_epoch(self, summary: dict[str, Any]) -> None:
        values = dict(summary)
        checkpoint = values.pop("checkpoint")
        epoch = values.pop("epoch")
        number = self._network_numbers.setdefault(checkpoint, len(self._network_numbers))
        self._add_scalars(f"network_{number}", values, step=epoch)
        self._writer.flush()

    def add_results(self, results: dict[str, Any]) -> None:
        self._add_scalars("results", results, step=0)

    def close(self) -> None:
        self._writer.close()

    def _add_scalars(self, prefix: str, values: dict[str, Any], step: int) -> None:
        for name, value in values.items():
            if isinstance(value, dict):
                self._add_scalars(f"{prefix}/{name}", value, step)
            elif isinstance(value, int | float):
                self._writer.add_scalar(f"{prefix}/{name}", value, step)
