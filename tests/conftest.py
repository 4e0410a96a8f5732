"""Every test runs in an empty folder, with data and caches of its own."""

import gc
import inspect
import os
import platform

# Before torch is imported. With one thread the sums, and so the results, do not depend on the
# number of cores, and the tests can run side by side.
os.environ["OMP_NUM_THREADS"] = "1"
if platform.machine() == "x86_64":  # nor on whether the CPU has bf16, which `auto` would take
    os.environ["ATEN_CPU_CAPABILITY"] = "avx2"

import on_gpu
import pytest
from commands import ROOT, refused
from generated import write_idx

pytest_plugins = ["server"]

# Ordinary tests compare with results on the CPU, so only those marked for a GPU get to see one.
CARDS = os.environ.get("CUDA_VISIBLE_DEVICES")

os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("pretend_gpu") or item.get_closest_marker("real_gpu"):
            item.add_marker(pytest.mark.gpu)


def pytest_collection_finish():
    """Each training ends with a collection, which would go through all that the tests import."""
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # or Triton would report its frozen objects as leaks


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    markers = {marker.name for marker in pyfuncitem.iter_markers()}
    if "gpu" not in markers:
        return None
    names = inspect.signature(pyfuncitem.obj).parameters
    arguments = {name: pyfuncitem.funcargs[name] for name in names}
    on_gpu.run_test(pyfuncitem.obj, arguments, markers, CARDS)
    return True


@pytest.fixture(scope="session", autouse=True)
def surroundings(tmp_path_factory):
    """Data and caches of the tests' own, and no job's rank from a cluster that they may run on."""
    root = tmp_path_factory.mktemp("surroundings")
    write_idx(root / "data")
    with pytest.MonkeyPatch.context() as patch:
        for name in [
            name for name in os.environ if name.startswith("SLURM_") and name != "SLURM_CONF"
        ]:
            patch.delenv(name)
        patch.setenv("UQRUN_DATA", str(root / "data"))
        patch.setenv("XDG_CACHE_HOME", str(root / "cache"))
        patch.setenv("PYTHONPATH", str(ROOT / "tests/support"))
        yield root


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """An override that lets tests share trained networks."""
    return f"output_dir={tmp_path_factory.mktemp('outputs')}"


@pytest.fixture
def refusal():
    return refused
