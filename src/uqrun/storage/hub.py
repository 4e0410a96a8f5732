"""Files on the Hugging Face Hub."""

from pathlib import Path

import huggingface_hub as hf
from huggingface_hub.utils import build_hf_headers

from uqrun.storage import transfer
from uqrun.storage.files import locked


def download(repo: str, name: str, kind: str, path: Path, remedy: str) -> None:
    """`kind` is model or dataset. `remedy` says where to put the file by hand."""
    url = hf.hf_hub_url(repo, name, repo_type=kind)
    if hf.constants.HF_HUB_OFFLINE:
        raise transfer.failure(url, "HF_HUB_OFFLINE is set", remedy)
    headers = build_hf_headers()  # with the user's token, if there is one
    try:
        with transfer.session() as client:
            answer = client.head(
                url, headers=headers, allow_redirects=True, timeout=transfer.TIMEOUTS
            )
    except transfer.NETWORK_ERRORS as error:
        raise transfer.failure(url, error, remedy) from error
    # The Hub gives a large file's SHA-256 as it redirects to its storage.
    tags = [step.headers.get("X-Linked-Etag", "").strip('"') for step in (*answer.history, answer)]
    sha256 = next((tag for tag in tags if len(tag) == 64), None)
    transfer.download(transfer.Remote(url, sha256, headers), path, remedy)


def model_file(repo: str, name: str, remedy: str) -> Path:
    """A file of a model's repository. It is kept, so that later runs need no network."""
    cached = hf.try_to_load_from_cache(repo, name)
    if isinstance(cached, str):
        return Path(cached)
    owner, _, model = repo.partition("/")
    path = hf.cached_assets_path("uqrun", owner, model) / name
    if not path.exists():
        with locked(path.with_name(f".{path.name}.lock"), f"fetching {name}"):
            if not path.exists():
                download(repo, name, "model", path, remedy)
    return path
