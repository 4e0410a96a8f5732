import math

import pytest
import torch

from uqrun.core.prediction import largest, pool
from uqrun.losses.logits import CrossEntropy
from uqrun.scores.mutual_information import MutualInformation


def test_pooling_averages_probabilities():
    outputs = torch.randn(5, 2, 4, 3, 3, generator=torch.Generator().manual_seed(0)).double() * 3
    prediction, probs = pool(outputs, CrossEntropy(), inputs=None), outputs.softmax(2)
    torch.testing.assert_close(prediction.log_probs.exp(), probs.mean(0).float())
    information = torch.special.entr(probs.mean(0)).sum(1) - torch.special.entr(probs).sum(2).mean(
        0
    )
    torch.testing.assert_close(MutualInformation()(prediction), information.float())


def test_pooling_keeps_the_logarithms_of_tiny_probabilities():
    outputs = torch.randn(6, 500, 4, generator=torch.Generator().manual_seed(0)) * 200
    found = pool(outputs, CrossEntropy(), inputs=None).log_probs
    exact = (outputs.double().log_softmax(2).logsumexp(0) - math.log(6)).float()
    assert exact.min() < -200
    torch.testing.assert_close(found[exact > -150], exact[exact > -150], rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(found, exact, rtol=0, atol=math.log(6))


@pytest.mark.parametrize("shape", [(4, 3), (2, 5, 7, 9), (1, 2, 1, 1), (3, 150, 4, 1), (2, 4, 6)])
def test_the_largest_is_torchs_maximum_with_the_first_of_equals(shape):
    torch.manual_seed(0)
    values = torch.randint(3, shape).log()  # with many ties, and minus infinity
    for layout in values, values.movedim(1, -1).contiguous().movedim(-1, 1):
        torch.testing.assert_close(tuple(largest(layout)), tuple(values.max(dim=1)), atol=0, rtol=0)
