"""What a run keeps of `val` and `calib`, so that its decisions can be fitted again at any level."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class HeldOutSample:
    """Each is [n], over a split's known images or a uniform sample of its known pixels."""

    error_log_odds: Tensor
    wrong: Tensor
    unknown_score: Tensor
    image: Tensor  # the position in the split
    unit: Tensor  # the number of the image's group, or of the image

    @property
    def units(self) -> int:
        return len(self.unit.unique())

    @property
    def unit_name(self) -> str:
        return "groups" if self.units < len(self.image.unique()) else "images"

    def weights(self) -> Tensor:
        """Float64, such that each unit weighs 1, and the images of a group weigh the same."""
        image = self.image.long()
        unit = self.unit.long()
        within_image = 1 / image.bincount().double()[image]
        return within_image / unit.bincount(within_image)[unit]
