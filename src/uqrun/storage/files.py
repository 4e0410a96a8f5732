"""Atomic writes, locks and digests."""

import csv
import hashlib
import io
import json
import logging
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock, Timeout

log = logging.getLogger(__name__)

# What reading a damaged JSON or .npz file raises.
DAMAGE = (ValueError, KeyError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error)
FORMULA = re.compile(r"\s*[=+\-@]")  # how a cell starts if a spreadsheet would run it


def partial_of(path: Path, tag: str | None = None) -> Path:
    name = f"{path.name}.{tag}" if tag else path.name
    return path.with_name(f".{name}.partial")


@contextmanager
def staged(path: Path, *, resume_as: str | None = None) -> Iterator[Path]:
    """Gives a hidden path to write a file or folder to, which takes the place of `path` at the end.

    So a reader finds all of it or none. If the body fails, what it wrote is removed, unless
    `resume_as` names it for a later call.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_of(path, resume_as)
    _remove_if_folder(partial)  # a job that was killed may have left it
    try:
        yield partial
        if partial.is_dir():
            _remove_if_folder(path)
        partial.replace(path)
    finally:
        _remove_if_folder(partial)
        if not resume_as:
            partial.unlink(missing_ok=True)


def _remove_if_folder(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)


def flush_to_disk(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


def write_bytes(path: Path, content: bytes | memoryview, *, keep_as: Path | None = None) -> None:
    """A file that it replaces moves to `keep_as`."""
    try:
        with staged(path) as partial, partial.open("wb") as file:
            file.write(content)
            flush_to_disk(file)
            if keep_as and path.exists():
                path.replace(keep_as)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))  # a file's name need not be UTF-8


def write_json(path: Path, content: object, *, indent: int | None = 1) -> None:
    write_text(path, json.dumps(content, indent=indent, allow_nan=False) + "\n")


def as_json(content: Any) -> Any:
    """What writing it and reading it back would give."""
    return json.loads(json.dumps(content, allow_nan=False))


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as arrays:
        return dict(arrays)


def write_arrays(path: Path, arrays: Mapping[str, Any], *, compress: bool = False) -> None:
    buffer = io.BytesIO()
    save = np.savez_compressed if compress else np.savez
    save(buffer, **arrays)
    write_bytes(path, buffer.getbuffer())


def write_csv(path: Path, lines: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    for line in lines:
        writer.writerow(map(_never_a_formula, line))
    write_text(path, text.getvalue())


def _never_a_formula(cell: object) -> object:
    if isinstance(cell, str) and FORMULA.match(cell):
        return f"'{cell}"
    return cell


def digest(*parts: object) -> str:
    """A short hash of bytes and of anything that JSON can hold."""
    hashed = hashlib.sha256()
    for part in parts:
        if not isinstance(part, bytes):
            part = json.dumps(part, sort_keys=True, default=str).encode()
        hashed.update(part)
    return hashed.hexdigest()[:16]


def file_digest(path: Path) -> str:
    """The `digest` of a file's bytes, which need not fit in memory."""
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            hashed.update(chunk)
    return hashed.hexdigest()[:16]


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf of nested JSON, under its dotted name."""
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


@contextmanager
def locked(path: Path, activity: str) -> Iterator[None]:
    """Hold the system's lock on a file, which is released when its holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another job that is %s", activity)
        lock.acquire(poll_interval=0.5)
    try:
        yield
    finally:
        lock.release()
