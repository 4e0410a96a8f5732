"""What the commands do around a run."""

import subprocess
import sys

import numpy as np
import pytest
from commands import DIGITS, run


def test_tensorboard_gets_curves_and_results(store):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    metrics = run("run", store, *DIGITS, "tensorboard=true")
    events = EventAccumulator("run/tensorboard").Reload()
    assert len(events.Tensors("network_0/val_nll")) == 2
    logged = make_ndarray(events.Tensors("results/test/nll")[0].tensor_proto)
    np.testing.assert_allclose(logged, metrics["results"]["test"]["nll"], rtol=1e-6)


@pytest.mark.parametrize(
    "module", ["uqrun.cli.run", "uqrun.cli.cache", "uqrun.cli.predict", "uqrun.cli.report"]
)
def test_help_does_not_import_torch(module):
    code = (
        f"import atexit, sys, {module} as command; "
        "atexit.register(lambda: print('torch' in sys.modules)); command.main()"
    )
    output = subprocess.check_output([sys.executable, "-c", code, "--help"], text=True)
    assert "uqrun" in output
    assert output.endswith("False\n")
