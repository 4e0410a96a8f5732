"""Downloads, from a server on loopback."""

from pathlib import Path

import numpy as np
import pytest
import torch
from commands import DIGITS, run
from parts import LeNet
from safetensors.torch import save as serialise
from server import md5

from uqrun.storage import transfer


@pytest.mark.parametrize(
    ("mishaps", "sent"),
    [
        (["is busy"] * 3, 1),
        (["stalls"], 1),
        (["breaks"] * 9, 1),
        (["breaks", "is busy", "sends nothing", "stalls"], 1),
        (["breaks", "ignores the range"], 1.5),
    ],
)
def test_a_transfer_goes_on_from_where_it_broke_off(server, monkeypatch, mishaps, sent):
    monkeypatch.setattr(transfer, "TIMEOUTS", (8, 0.3))
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 2**8)
    server.files["/file"] = content = np.random.RandomState(0).bytes(2**18)
    server.mishaps = iter(mishaps)
    transfer.download(transfer.Remote(f"{server.url}/file", md5(content)), Path("file"), remedy="")
    assert Path("file").read_bytes() == content
    assert server.sent == sent * len(content)
    assert list(Path().iterdir()) == [Path("file")]


def test_weights_from_the_hub_are_kept_for_offline_use(server):
    torch.manual_seed(0)
    server.files["/owner/repo/resolve/main/sub/net.safetensors"] = serialise(
        LeNet(1, 10).state_dict()
    )
    first = run("first", *DIGITS, "weights=hf://owner/repo/sub/net.safetensors")
    server.stop()
    assert (
        run("second", *DIGITS, "weights=hf://owner/repo/sub/net.safetensors")["results"]
        == first["results"]
    )
