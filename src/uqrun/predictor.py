"""A fitted method with its calibrator and conformal threshold: all that a run folder needs in order to predict."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import torch
from torch import Tensor, nn

from uqrun.calibration.conformal import Conformal
from uqrun.calibration.scaling import Scaling
from uqrun.geometry import normalise
from uqrun.losses.base import Loss
from uqrun.methods.base import Method
from uqrun.models.blueprint import probe
from uqrun.models.weights import State, on_cpu
from uqrun.prediction import Prediction, pool
from uqrun.runtime.device import Runtime
from uqrun.task import Task


@dataclass
class Predictor:
    task: Task
    method: Method
    loss: Loss
    scaling: Scaling | None
    conformal: Conformal | None
    runtime: Runtime
    abstention: Tensor = field(init=False)

    def setup(self, network: nn.Module, state: State) -> None:
        """Every rank draws from the leader's `state`."""
        self.weights, self.method_state = on_cpu(network.state_dict()), self.runtime.broadcast(on_cpu(state))
        self.parameters = sum(tensor.numel() for tensor in (*network.parameters(), *state.values()))
        on_device = {name: tensor.to(self.runtime.device) for name, tensor in self.method_state.items()}
        self.loss.to(self.runtime.device)
        self.method.setup(network, on_device, self.task)

    @torch.no_grad()
    def raw(self, images: Tensor) -> Prediction:
        """The pooled prediction for uint8 images at the working size."""
        with self.runtime.autocast():
            return pool(self.method.draws(normalise(images, self.task)), self.loss)

    def finished(self, raw: Prediction) -> Prediction:
        """With any calibration and conformal sets."""
        prediction = self.scaling(raw) if self.scaling else raw
        if self.conformal:
            prediction.sets = self.conformal.sets(prediction.log_probs)
        return prediction

    @cached_property
    def scores(self) -> list[str]:
        """The names of the predictions' scores, which two draws settle."""
        with torch.no_grad():
            return list(pool(islice(self.method.draws(probe(self.task, self.runtime.device)), 2), self.loss).scores)

    def doubt_limit(self, risk: float) -> float:
        """The largest doubt that may be accepted if the error rate on `val` is to stay within `risk`."""
        limits = self.abstention[1, self.abstention[0] <= risk]
        return float(limits[-1]) if len(limits) else -torch.inf

    def fitted(self) -> State:
        state = {f"method.{name}": tensor for name, tensor in self.method_state.items()}
        state |= {"calibration": self.scaling.parameters} if self.scaling else {}
        state |= {"conformal": self.conformal.threshold} if self.conformal else {}
        return state | {"abstention": self.abstention}

    def restore(self, network: nn.Module, fitted: State) -> None:
        self.setup(network, {name[7:]: tensor for name, tensor in fitted.items() if name.startswith("method.")})
        self.abstention = fitted["abstention"]
        if self.scaling:
            self.scaling.parameters = fitted["calibration"]
        if self.conformal:
            self.conformal.threshold = fitted["conformal"]
