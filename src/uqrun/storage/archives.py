"""Unpacking zip and tar files."""

import gzip
import tarfile
import zipfile
import zlib
from pathlib import Path

from uqrun.errors import Refusal, damaged

DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, KeyError)


def extract(archive: Path, folder: Path) -> None:
    """Nothing is written outside `folder`."""
    try:
        if archive.suffix == ".zip":
            with zipfile.ZipFile(archive) as members:
                members.extractall(folder)
        else:
            _extract_tar(archive, folder)
    except tarfile.FilterError as error:
        raise Refusal(f"{archive} is not safe to unpack: {error}.") from error
    except DAMAGE as error:
        raise damaged(archive, error) from error


def _extract_tar(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as members:
        members.extractall(folder, filter="data")
        while members.fileobj.read(2**20):  # gzip checks its checksum only at the very end
            pass
