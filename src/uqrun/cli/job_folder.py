"""A job's hold on its folder, so that no run loses another's results."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from uqrun.storage import run_folder
from uqrun.storage.files import locked


class JobFolder:
    """Beside a finished run, a job writes to a hidden subfolder until it ends."""

    def __init__(self, path: Path, launch: str) -> None:
        self.path = path
        self.working = path
        self._launch = launch

    @contextmanager
    def held(self) -> Iterator[None]:
        """A second job on the same folder waits here."""
        with locked(self.path / ".lock", f"using {self.path}"):
            if (self.path / run_folder.METRICS).exists():
                self.working = self.path / run_folder.PENDING
                shutil.rmtree(self.working, ignore_errors=True)  # a job that was killed left it
                self.working.mkdir()
            yield

    def take_over(self) -> None:
        """Put what this job wrote in the place of the finished run, which is set aside whole."""
        if self.working == self.path:
            return
        run_folder.set_aside(self.path, self._launch, run_folder.ALL_FILES)
        for name in reversed(run_folder.ALL_FILES):  # metrics.json comes last
            if (self.working / name).exists():
                (self.working / name).rename(self.path / name)
        self.give_up()

    def give_up(self) -> None:
        """Leave the finished run as it was."""
        if self.working != self.path:
            shutil.rmtree(self.working, ignore_errors=True)
            self.working = self.path
