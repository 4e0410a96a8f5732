"""Weights that take the place of training, and all that is known of where they came from."""

import json
import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import nn

from uqrun.config.instantiate import Node
from uqrun.config.recipe import scoring_code_of
from uqrun.config.settings import Settings
from uqrun.core.task import Task
from uqrun.data.dataset import Data
from uqrun.data.layout import SPLIT_OF_NAME
from uqrun.data.memory import SplitMemory
from uqrun.errors import Refusal
from uqrun.methods.base import Method
from uqrun.methods.ensemble import Ensemble
from uqrun.models import weight_files
from uqrun.models.matching import match
from uqrun.models.pretrained import input_settings_in
from uqrun.models.weight_files import WeightFile
from uqrun.models.weights import State
from uqrun.storage import run_folder
from uqrun.storage.files import read_arrays, read_json

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GivenWeights:
    """From a file, a run's folder, or a folder of the checkpoint store."""

    source: str
    key: str | None = None  # the part of the file to take, where it holds several networks
    setting: str = "weights"  # the one that gave them

    @property
    def folder(self) -> Path:
        return Path(self.source).expanduser()

    @cached_property
    def run(self) -> dict[str, Any] | None:
        """The metrics.json of the run, if it is one."""
        if not (self.folder / run_folder.METRICS).is_file():
            return None
        return run_folder.read_metrics(self.folder)

    @property
    def task(self) -> Task | None:
        return Task.from_json(self.run["task"]) if self.run else None

    @cached_property
    def memory(self) -> SplitMemory | None:
        """Also for the weights file in a run's folder. Release 0.1 kept none."""
        if self.folder.name == run_folder.WEIGHTS:
            return GivenWeights(str(self.folder.parent)).memory
        if not self.run or run_folder.SPLITS not in self.run["files"]:
            return None
        return SplitMemory.from_arrays(read_arrays(self._verified(run_folder.SPLITS)))

    @property
    def has_only_fingerprints(self) -> bool:
        return self.folder.is_dir() and not self.memory

    def read_for(self, network: nn.Module) -> State:
        return match(self.read(), network, self.key)

    def read(self) -> WeightFile:
        if self.run:
            self._verified(run_folder.WEIGHTS)
        elif self.folder.is_dir() and not (self.folder / run_folder.WEIGHTS).exists():
            raise Refusal(
                f"{self.setting}: {self.folder} is not the folder of a finished run. "
                "For a sweep, give one of its numbered folders."
            )
        return weight_files.read(self.source, self.setting)

    def input_settings(self) -> Node:
        """How a library's model took its input when uqrun trained these weights, if it did."""
        file = self.folder / run_folder.WEIGHTS if self.folder.is_dir() else self.folder
        record = file.with_name("done.json")
        if file.name == run_folder.WEIGHTS and record.is_file():
            return input_settings_in(read_json(record)["recipe"].get("model", {}))
        return input_settings_in(weight_files.notes_in(file))

    def fitted_state(self) -> State:
        return weight_files.read_state(self._verified(run_folder.FITTED))

    def check_settings(self, ours: Node, task: Task) -> None:
        """Refuse those under which a run's weights would load, and give wrong results."""
        if not self.run:
            return
        theirs = self.run["config"]

        def differences(group: str, *keys: str) -> list[str]:
            differing = [key for key in keys if theirs[group].get(key) != ours[group].get(key)]
            return [f"{group}.{key}={json.dumps(theirs[group].get(key))}" for key in differing]

        needed = differences("dataset", "mean", "std") + differences("model", "normalise")
        if ("evidence" in theirs["loss"]) == ("evidence" in ours["loss"]):
            needed += differences("loss", "evidence")
        else:
            needed.append(f"loss={self.run['choices']['loss']}")
        assert self.task
        if not needed and (self.task.mean, self.task.std) != (task.mean, task.std):
            needed.append("other means of the bands than the first member's")
        if self.task.value_range != task.value_range:
            needed.append(f"dataset.range={json.dumps(self.task.value_range)}")
        classes = tuple(self.run["task"]["classes"])
        if classes != task.classes:
            needed.append(f"the classes [{','.join(classes)}], not [{','.join(task.classes)}]")
        if needed:
            raise self._refusal(f"was trained with {' and '.join(needed)}. Set the same")

    def warn_if_code_changed(self, config: Node) -> bool:
        """Whether the same settings now name other code. That must be imported already."""
        assert self.run
        groups = ("model", "loss", "method", "calibration", "conformal")
        theirs = self.run["config"]
        has_same_targets = all(config[one]["_target_"] == theirs[one]["_target_"] for one in groups)
        has_same_targets &= config["scores"] == theirs["scores"]
        then = self.run["origin"].get("scoring_code")
        if not (then and has_same_targets) or then == scoring_code_of(config):
            return False
        log.warning("Your code has changed since %s ran, so the results may differ", self.folder)
        return True

    def check_splits(self, data: Data) -> None:
        """Without a memory of the images, only fingerprints show that the splits are the same."""
        if self.memory or not (data.drawn_from_train or self._pooled_its_splits(data)):
            return
        record = self.folder / "done.json"
        if self.run:
            is_same = self.run["results"]["test"]["fingerprint"] == data.tests["test"].fingerprint
            settings = self.run["config"]["dataset"]
            is_same &= all(settings[key] == value for key, value in vars(data.splitting).items())
        elif record.is_file():
            train, val, *_ = read_json(record)["recipe"]["data"]
            is_same = (train, val) == (data.train.fingerprint, data.val.fingerprint)
        else:
            return  # nothing is known of a bare file
        if not is_same:
            raise self._refusal(
                "does not record its images, and the images or the splits have changed since. "
                "Some that it trained on could now be scored. Put them back as they were"
            )

    def _pooled_its_splits(self, data: Data) -> bool:
        """Release 0.1 took images/train and images/test for one set, and drew splits from that."""
        if not self.run or self.run["config"]["dataset"]["_target_"] != "uqrun/mask_folder":
            return False
        top_folder, _, _ = data.tests["test"].names[0].partition("/")
        return top_folder.lower() not in SPLIT_OF_NAME

    def _verified(self, name: str) -> Path:
        assert self.run
        return run_folder.verified(self.folder, name, self.run)

    def _refusal(self, problem: str) -> Refusal:
        file = self.folder / run_folder.WEIGHTS
        return Refusal(
            f"{self.setting}: {self.folder} {problem}, "
            f"or give {file} to use it otherwise on purpose."
        )


def check_count(settings: Settings, method: Method) -> None:
    given = len(settings.weight_sources)
    is_ensemble = isinstance(method, Ensemble)
    if settings.member and (is_ensemble or given):
        raise Refusal(
            "member picks one network to train by itself. "
            "Leave it at 0 with method=ensemble or weights."
        )
    starts = len(settings.start_sources)
    if starts > 1 and (not is_ensemble or starts != method.num_estimators):
        raise Refusal(
            f"start_from lists {starts} networks. Give one, or one for each member of an ensemble."
        )
    if given > 1 and not is_ensemble:
        raise Refusal(
            f"weights lists {given} networks, which only method=ensemble takes. "
            "Give one, or set that."
        )
    if given and is_ensemble and given != method.num_estimators:
        raise Refusal(
            f"method=ensemble has {method.num_estimators} members, and weights {given}. "
            "Give weights=[A,B,...]."
        )
