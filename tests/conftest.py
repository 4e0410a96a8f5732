import os

import pytest
from helpers import call, write_idx


@pytest.fixture(scope="session", autouse=True)
def surroundings(tmp_path_factory):
    """Data and caches of the tests' own, and no job's rank from a cluster that they may run on."""
    root = tmp_path_factory.mktemp("surroundings")
    write_idx(root / "data")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("SLURM_") and name != "SLURM_CONF"]:
            patch.delenv(name)
        patch.setenv("UQRUN_DATA", str(root / "data"))
        patch.setenv("XDG_CACHE_HOME", str(root / "cache"))
        patch.setenv("PYTHONPATH", os.path.dirname(__file__))
        yield root


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """An override that lets tests share trained networks."""
    return f"output_dir={tmp_path_factory.mktemp('outputs')}"


@pytest.fixture
def refusal(capsys):
    """Runs a command that must fail without a traceback, and gives its message."""

    def refused(*arguments, command="uqrun"):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            call(command, *arguments)
        assert stop.value.code
        said = capsys.readouterr().err + (stop.value.code if isinstance(stop.value.code, str) else "")
        assert "Traceback" not in said, said
        return said[said.index("Error: ") :].strip()

    return refused
