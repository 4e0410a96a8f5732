"""Downloading a file, with retries, resuming and a checksum."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path

import requests
import urllib3
from requests.adapters import HTTPAdapter, Retry
from tqdm import tqdm

from uqrun.errors import Refusal
from uqrun.storage.files import digest, staged

log = logging.getLogger(__name__)

TIMEOUTS = (8, 60)  # seconds to connect, and for a server to be silent
BACKOFF = 1.0  # seconds, doubled at each retry
RETRIES = 6
CHUNK_BYTES = 2**16
NETWORK_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError)


@dataclass(frozen=True)
class Remote:
    """A file on a server. `checksum` is its published MD5 or SHA-256, in hexadecimal."""

    url: str
    checksum: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


def session(connect_retries: int = 0) -> requests.Session:
    """It waits for a busy server, but by default not for a network, which nodes may lack."""
    retry = Retry(
        total=RETRIES,
        connect=connect_retries,
        other=connect_retries,
        backoff_factor=BACKOFF,
        status_forcelist=(408, 429, 500, 502, 503, 504),
    )
    client = requests.Session()
    client.headers["Accept-Encoding"] = "identity"  # ranges and checksums are of the file itself
    for scheme in ("http://", "https://"):
        client.mount(scheme, HTTPAdapter(max_retries=retry))
    return client


def failure(url: str, cause: object, remedy: str) -> Refusal:
    return Refusal(f"Could not download {url} ({cause}). Fetch it and {remedy}.")


def download(remote: Remote, path: Path, remedy: str) -> None:
    """`path` appears only when it is whole. What has arrived is kept for a later call."""
    log.info("Downloading %s", remote.url)
    with staged(path, resume_as=digest(remote.url, remote.checksum)) as partial:
        partial.touch()
        try:
            _fetch_until_whole(remote, partial)
        except NETWORK_ERRORS as error:
            if _size(partial):
                remedy += f", or run again to go on from its first {_size(partial):,} bytes"
            else:
                partial.unlink()
            raise failure(remote.url, error, remedy) from error
        if remote.checksum and not has_checksum(partial, remote.checksum):
            partial.unlink()
            cause = f"what arrived does not have the published checksum {remote.checksum}"
            raise failure(remote.url, cause, remedy)


def has_checksum(path: Path, checksum: str) -> bool:
    hashed = hashlib.new("md5" if len(checksum) == 32 else "sha256", usedforsecurity=False)
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            hashed.update(chunk)
    return hashed.hexdigest() == checksum


def _fetch_until_whole(remote: Remote, partial: Path) -> None:
    """urllib3 retries a request that gets no answer. This takes up an answer that broke off."""
    furthest = _size(partial)
    setbacks = 0
    client = session()
    while True:
        try:
            with client:
                _fetch_the_rest(client, remote, partial)
            return
        except urllib3.exceptions.HTTPError as error:
            setbacks = 0 if _size(partial) > furthest else setbacks + 1
            furthest = max(furthest, _size(partial))
            if setbacks == RETRIES:
                raise
            log.info("The transfer broke off at %d bytes (%s); going on", _size(partial), error)
            client = session(connect_retries=RETRIES)  # there was a network, so it may come back


def _fetch_the_rest(client: requests.Session, remote: Remote, partial: Path) -> None:
    headers = dict(remote.headers)
    if _size(partial):
        headers["Range"] = f"bytes={_size(partial)}-"
    with client.get(remote.url, headers=headers, stream=True, timeout=TIMEOUTS) as response:
        if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and _size(partial):
            return  # it had all arrived
        response.raise_for_status()
        resumes = response.status_code == HTTPStatus.PARTIAL_CONTENT
        length = response.raw.length_remaining
        with (
            partial.open("ab" if resumes else "wb") as file,
            tqdm(total=length, unit="B", unit_scale=True, disable=None, leave=False) as bar,
        ):
            for chunk in response.raw.stream(CHUNK_BYTES, decode_content=False):
                file.write(chunk)
                bar.update(len(chunk))


def _size(path: Path) -> int:
    return path.stat().st_size
