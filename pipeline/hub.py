"""Files on the Hugging Face hub."""

from contextlib import suppress
from pathlib import Path

from .errors import SpecError


def fetch_from_hub(uri: str) -> Path | None:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import HfHubHTTPError, RemoteEntryNotFoundError

    parts = uri.removeprefix("hf://").split("/", 2)
    if len(parts) < 3:
        raise SpecError(
            f"{uri} names no file. Write hf://OWNER/REPOSITORY/FILE or hf://OWNER/REPOSITORY@REVISION/FILE."
        )
    repository, _, revision = f"{parts[0]}/{parts[1]}".partition("@")
    try:
        # The cache also remembers which files a repository lacks, so a second run asks the hub nothing.
        if cached := try_to_load_from_cache(repository, parts[2], revision=revision or None):
            return Path(cached) if isinstance(cached, str) else None
        return Path(hf_hub_download(repository, parts[2], revision=revision or None))
    except RemoteEntryNotFoundError:
        return None
    except (OSError, ValueError) as error:
        if isinstance(error.__cause__, HfHubHTTPError) and error.__cause__.response.status_code == 404:
            return _remember_absent(repository, revision or "main", parts[2])
        raise SpecError(f"Cannot fetch {uri}: {error}") from error


def _remember_absent(repository: str, revision: str, name: str) -> None:
    """As the hub's client does itself, except after a mirror's 404, which lacks the hub's own error code."""
    from huggingface_hub.constants import HF_HUB_CACHE

    folder = Path(HF_HUB_CACHE, "--".join(["models", *repository.split("/")]))
    with suppress(OSError):  # nothing of the repository is cached, or the cache is read-only
        is_commit = (folder / "snapshots" / revision).is_dir()
        mark = folder / ".no_exist" / (revision if is_commit else (folder / "refs" / revision).read_text()) / name
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
