"""One command, across all of its jobs and across SLURM's restarts of its batch script."""

import os
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Launch:
    name: str  # a restarted script runs the command again, under a new name
    slurm_job: str | None
    restarts: int

    @classmethod
    def here(cls, name: str) -> Launch:
        env = os.environ
        return cls(name, env.get("SLURM_JOB_ID"), int(env.get("SLURM_RESTART_COUNT", 0)))

    def signature(self) -> dict[str, Any]:
        return {"launch": self.name, "slurm_job": self.slurm_job, "restarts": self.restarts}

    def made(self, record: dict[str, Any]) -> bool:
        """Whether the record has this command's signature, of now or of before a restart."""
        if record.get("launch") == self.name:
            return True
        is_same_job = self.slurm_job is not None and record.get("slurm_job") == self.slurm_job
        return is_same_job and record["restarts"] < self.restarts
