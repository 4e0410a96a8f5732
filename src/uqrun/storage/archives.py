"""Unpacking zip and tar files."""

import gzip
import shutil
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
    except DAMAGE as error:
        raise damaged(archive, error) from error


def _extract_tar(archive: Path, folder: Path) -> None:
    """A link becomes a copy of the member that it names. Debian 12's tarfile has no safe filter."""
    with tarfile.open(archive) as members:
        for member in members:
            path = folder / member.name
            if not path.resolve().is_relative_to(folder.resolve()):
                raise Refusal(f"{archive} would write {member.name}, which is outside its folder.")
            content = members.extractfile(member)
            if content:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
        while members.fileobj.read(2**20):  # gzip checks its checksum only at the very end
            pass
