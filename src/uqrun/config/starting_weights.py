"""`start_from`: weights from which the training begins."""

from functools import cached_property

from torch import nn

from uqrun.config.given_weights import GivenWeights
from uqrun.models.matching import match_part
from uqrun.models.weights import State, serialise
from uqrun.storage.files import digest


class StartingWeights:
    """They are matched once, though a run builds its network several times."""

    def __init__(self, source: GivenWeights) -> None:
        self.source = source
        self._state: State | None = None

    def __call__(self, network: nn.Module) -> None:
        if self._state is None:
            self._state = match_part(self.source.read(), network, self.source.key)
        network.load_state_dict(self._state, strict=False)

    @cached_property
    def digest(self) -> str:
        parts = self.source.read().parts
        return digest(self.source.key, *(serialise(parts[path]) for path in sorted(parts)))
