"""The seam through which a caller follows a run, to keep its history or its predictions."""

from pathlib import Path
from typing import Any

from uqrun.data.image_set import ImageSet
from uqrun.evaluation.loop import Sink


class Listener:
    """Every rank's is called."""

    predictions: Path | None = None  # where its sinks save them, in a folder for each set

    def on_start(self) -> None:
        """The settings and the data have passed their checks."""

    def on_epoch(self, summary: dict[str, Any]) -> None:
        """For each epoch of each network, whether it is trained now or was before."""

    def sinks_for(self, name: str, images: ImageSet) -> list[Sink]:
        """Further takers of a test set's predictions."""
        return []
