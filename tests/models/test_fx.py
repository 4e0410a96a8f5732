import pytest
import torch
from parts import make_task
from torch import nn

from uqrun.models.dropout import QuickDropout
from uqrun.models.fx import for_inference, split_before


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


def test_a_traced_network_keeps_the_probes_dropout_as_a_layer():
    network = nn.Sequential(nn.Conv2d(3, 3, 1), QuickDropout(0.5)).eval()
    traced = for_inference(network, make_task())
    assert isinstance(traced, torch.fx.GraphModule)
    assert any(isinstance(module, nn.Dropout) for module in traced.modules())


class Joined(nn.Module):
    def __init__(self, order, **options):
        super().__init__()
        self.order = order
        self.stem = nn.Conv2d(3, 4, 1)
        self.late = nn.Conv2d(4, 2, 1)
        self.join = nn.Conv2d(6, 4, 3, padding=1, **options)

    def forward(self, x):
        skip = self.stem(x)
        return self.join(torch.cat([skip, self.late(skip)][:: self.order], dim=1))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("options", "channels_in_a_draw"),
    [({}, 2), ({"stride": 2, "bias": False, "padding_mode": "reflect"}, 2), ({"groups": 2}, 6)],
)
def test_a_skips_part_of_a_convolution_runs_once(order, options, channels_in_a_draw):
    torch.manual_seed(0)
    network = Joined(order, **options).eval()
    split = split_before(network, make_task(), [network.late])
    layers = [one for one in split.suffix.modules() if isinstance(one, nn.Conv2d)]
    assert [one.in_channels for one in layers] == [4, channels_in_a_draw]
    x = torch.randn(2, 3, 9, 11)
    with torch.no_grad():
        for _ in range(2):
            torch.testing.assert_close(split(x), network(x))
