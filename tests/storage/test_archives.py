"""Unpacking."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from commands import ROOT
from server import tarball

from uqrun.errors import Refusal
from uqrun.storage import archives


@pytest.mark.parametrize("name", ["../outside", "inside/../../outside", "ABSOLUTE"])
def test_an_archive_stays_in_its_folder(tmp_path, name):
    Path("archive.tar.gz").write_bytes(
        tarball({name.replace("ABSOLUTE", f"{tmp_path}/outside"): b"x"})
    )
    with pytest.raises(Refusal, match="outside its folder"):
        archives.extract(Path("archive.tar.gz"), Path("folder"))
    assert not Path("outside").exists()


def test_a_changed_byte_in_a_tarball_is_noticed():
    content = bytearray(tarball({"noise": np.random.RandomState(0).bytes(100_000)}))
    content[50_000] ^= 1
    Path("archive.tar.gz").write_bytes(content)
    with pytest.raises(Refusal, match="is damaged"):
        archives.extract(Path("archive.tar.gz"), Path("folder"))


@pytest.mark.skipif(not Path("/usr/bin/python3").exists(), reason="needs the system's Python")
def test_the_systems_own_python_unpacks():
    """Debian 12's is 3.11.2, from before tarfile had filters."""
    Path("archive.tar.gz").write_bytes(tarball({"set/a.txt": b"text"}))
    code = (
        "from pathlib import Path; from uqrun.storage.archives import extract; "
        "extract(Path('archive.tar.gz'), Path('out'))"
    )
    subprocess.run(
        ["/usr/bin/python3", "-Bc", code], env={"PYTHONPATH": str(ROOT / "src")}, check=True
    )
    assert Path("out/set/a.txt").read_text() == "text"
