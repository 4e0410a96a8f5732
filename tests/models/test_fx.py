import torch
from parts import make_task
from torch import nn

from uqrun.models.fx import for_inference


def test_folding_keeps_a_layer_that_is_used_twice():
    class Shared(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)

        def forward(self, x):
            return self.conv(self.norm(self.conv(x)))

    network, x = Shared(), torch.randn(2, 3, 28, 28)
    network(x + 3)
    torch.testing.assert_close(for_inference(network.eval(), make_task())(x), network(x))
