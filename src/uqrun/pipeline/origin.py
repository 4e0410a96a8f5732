"""Which code, images and weights made a run's results. Reports sort runs into rows by this."""

from dataclasses import asdict
from typing import Any

from uqrun.config.given_data import memory_behind
from uqrun.config.instantiate import Node
from uqrun.data.memory import SplitMemory
from uqrun.pipeline.run import Results
from uqrun.storage.files import digest
from uqrun.training.trainer import TRAINING_VERSION


def origin_of(results: Results) -> dict[str, Any]:
    """What is not known, as for the weights of a bare file, is left out."""
    plan = results.plan
    scoring = {"scoring_code": plan.scoring_code}
    if plan.given:
        origins: list[Node] = [
            weights.run["origin"] if weights.run else {} for weights in plan.given
        ]
        shared = {
            key: value
            for key, value in origins[0].items()
            if all(origin.get(key) == value for origin in origins)
        }
        return shared | scoring
    data = results.trainer.data
    recipe = plan.recipe()
    # Settings are left out of these digests, since a report names them as they are.
    training_code = [TRAINING_VERSION, recipe["code"], recipe["network"], recipe["files"]]
    return {
        "data": digest(data.train.fingerprint, data.val.fingerprint),
        "images": len(data.train),
        "training_code": digest(training_code),
        **scoring,
    }


def checkpoints_of(results: Results) -> list[dict[str, Any]]:
    """A network that an earlier run trained keeps the key and the time of that training."""
    plan = results.plan
    checkpoints = [asdict(provenance) for provenance in results.trainer.provenance.values()]
    for checkpoint, weights in zip(checkpoints, plan.given):
        if weights.run:
            checkpoint |= weights.run["checkpoints"][0] | {"reused": True}
    if plan.restored:
        checkpoints += [
            other | {"reused": True} for other in plan.restored.metrics["checkpoints"][1:]
        ]
    return checkpoints


def memory_of(results: Results) -> SplitMemory:
    """It includes what the given weights had used, even if those images are gone by now."""
    own = SplitMemory.of(results.trainer.data)
    earlier = memory_behind([*results.plan.given, *results.plan.start_from])
    return SplitMemory.merged([earlier, own]) if earlier else own
