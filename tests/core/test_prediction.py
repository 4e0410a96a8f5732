import torch

from uqrun.core.prediction import pool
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
