"""Unpacking."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from server import tarball

from uqrun.errors import Refusal
from uqrun.storage import archives


@pytest.mark.parametrize("name", ["../outside", "inside/../../outside"])
def test_an_archive_stays_in_its_folder(name):
    Path("archive.tar.gz").write_bytes(tarball({name: b"x"}))
    with pytest.raises(Refusal, match=r"not safe to unpack.*outside"):
        archives.extract(Path("archive.tar.gz"), Path("folder"))
    assert not Path("outside").exists()


def test_an_absolute_name_is_unpacked_within_the_folder(tmp_path):
    Path("archive.tar.gz").write_bytes(tarball({f"{tmp_path}/outside": b"x"}))
    archives.extract(Path("archive.tar.gz"), Path("folder"))
    assert Path(f"folder/{tmp_path}/outside").exists()
    assert not Path("outside").exists()


def test_a_link_may_not_lead_out_of_the_folder():
    link = tarfile.TarInfo("link")
    link.type = tarfile.SYMTYPE
    link.linkname = "../outside"
    with tarfile.open("archive.tar", "w") as archive:
        archive.addfile(link)
    with pytest.raises(Refusal, match="not safe to unpack"):
        archives.extract(Path("archive.tar"), Path("folder"))
    assert not Path("folder/link").is_symlink()


def test_a_changed_byte_in_a_tarball_is_noticed():
    content = bytearray(tarball({"noise": np.random.RandomState(0).bytes(100_000)}))
    content[50_000] ^= 1
    Path("archive.tar.gz").write_bytes(content)
    with pytest.raises(Refusal, match="is damaged"):
        archives.extract(Path("archive.tar.gz"), Path("folder"))
