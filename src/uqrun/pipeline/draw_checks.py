"""What a few trial draws show of a method."""

from collections.abc import Callable
from itertools import islice

import torch
from torch import Tensor

from uqrun.core.geometry import normalise
from uqrun.core.noise import ImageNoise, drawing_from
from uqrun.core.prediction import Draws, Prediction, pool
from uqrun.core.task import Task
from uqrun.errors import Refusal
from uqrun.losses.base import Loss
from uqrun.methods.base import Method
from uqrun.runtime.device import Runtime

IMAGES_THAT_SHOW_SPREAD = 2


def first_two(method: Method, loss: Loss, x: Tensor) -> Draws:
    """They are enough to tell one pass from several, and so which scores there can be."""
    draws = pool(islice(method.draws(x), 2), loss, x).draws
    draws.known_scores |= method.scores()
    return draws


@torch.no_grad()
def require_spread(method: Method, x: Tensor, seed: int) -> None:
    x = x[:IMAGES_THAT_SHOW_SPREAD]
    with drawing_from(ImageNoise.of_inputs(x, seed)):
        draws = method.draws(x)
        first = next(draws).clone()
        differences = (not torch.equal(outputs, first) for outputs in draws)
        second_differs = next(differences, True)  # a single pass need not
        if not (second_differs or any(differences)):
            raise Refusal(
                "The method's draws do not differ, so it would measure no uncertainty. "
                "What it samples does not act on the output: choose another method."
            )


def depend_on_more_than_the_image(
    pooled: Callable[[Tensor], Prediction], task: Task, runtime: Runtime
) -> bool:
    """As with draws from a global generator, or batch norm without running statistics."""
    generator = torch.Generator().manual_seed(0)
    pair = torch.randint(128, (2, task.channels, *task.size), generator=generator)
    pair[0] += 127
    pair = pair.to(runtime.device)

    def last_images_probs(images: Tensor, attempt: int) -> Tensor:
        runtime.seed("attempt", attempt)
        return pooled(normalise(images, task)).log_probs[-1].exp()

    alone = last_images_probs(pair[1:], attempt=0)
    repeats = torch.equal(last_images_probs(pair[1:], attempt=1), alone)
    rounding = 5e-3 if runtime.on_cuda else 1e-4
    beside_another = last_images_probs(pair, attempt=0)
    return not (repeats and torch.allclose(beside_another, alone, rtol=0, atol=rounding))
