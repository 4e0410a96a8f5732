"""Files from the Hugging Face Hub."""

from pathlib import Path

from uqrun.errors import Refusal


def download(repo: str, name: str, *, remedy: str, kind: str = "model", folder: Path | None = None) -> Path:
    """The file's local path, in `folder` or else in the Hub's cache. `remedy` says where to put it by hand."""
    import huggingface_hub as hf

    url = hf.hf_hub_url(repo, name, repo_type=kind)
    try:
        if folder is None and isinstance(cached := hf.try_to_load_from_cache(repo, name, repo_type=kind), str):
            return Path(cached)
        hf.get_hf_file_metadata(url, timeout=5)  # fails at once without a network, where the download keeps retrying
        return Path(hf.hf_hub_download(repo, name, repo_type=kind, local_dir=folder))
    except Exception as error:  # the client's errors share no base class
        cause = str(error).strip().partition("\n")[0]
        raise Refusal(f"Could not download {url} ({cause}). Fetch it and {remedy}.") from error
