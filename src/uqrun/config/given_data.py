"""Loading the data so that no image which given weights have seen is scored."""

from collections.abc import Sequence

from uqrun.config.given_weights import GivenWeights
from uqrun.core.task import Task
from uqrun.data.dataset import Data, Dataset
from uqrun.data.loading import load
from uqrun.data.memory import SplitMemory
from uqrun.data.unsplit import Given


def load_for(
    dataset: Dataset, task: Task, given: Sequence[GivenWeights], start_from: Sequence[GivenWeights]
) -> Data:
    """Images keep the splits that they had when the weights were trained."""
    if not given:
        data = load(dataset, task, earlier=memory_behind(start_from))
        root = getattr(dataset.reader, "root", None)
        for weights in start_from:  # without a memory, only the same folder is known to overlap
            if root and weights.run and weights.run["config"]["dataset"].get("root") == str(root):
                weights.check_splits(data)
        return data
    has_only_fingerprints = any(weights.has_only_fingerprints for weights in given)
    data = load(dataset, task, Given(memory_behind(given), has_only_fingerprints))
    for weights in given:
        weights.check_splits(data)
    return data


def memory_behind(sources: Sequence[GivenWeights]) -> SplitMemory | None:
    memories = [weights.memory for weights in sources if weights.memory]
    return SplitMemory.merged(memories) if memories else None
