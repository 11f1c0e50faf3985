"""Files on the Hugging Face hub. Its client keeps the cache, and decides when that will do."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

from ..errors import SpecError
from .digests import cache_for

DATASETS = "hf://datasets/"
_URI = re.compile(r"hf://([^/@]+/[^/@]+)(?:@(refs/pr/\d+|refs/convert/[\w.-]+|[^/]+))?(?:/(.*))?")


def fetch_from_hub(uri: str) -> Path | None:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import (
        GatedRepoError,
        HfHubHTTPError,
        RemoteEntryNotFoundError,
        RepositoryNotFoundError,
        RevisionNotFoundError,
    )

    repository, revision, name = _parse(uri)
    try:
        # A commit never changes, so a file that it is known to lack is not asked for again.
        known = re.fullmatch("[0-9a-f]{40}", revision) and try_to_load_from_cache(repository, name, revision=revision)
        if known:
            return Path(known) if isinstance(known, str) else None
        return Path(hf_hub_download(repository, name, revision=revision))
    except RemoteEntryNotFoundError:
        return None
    except GatedRepoError as error:
        raise SpecError(
            f"{repository} is gated. Accept its terms on the hub, and set HF_TOKEN or run `hf auth login`."
        ) from error
    except RepositoryNotFoundError as error:
        raise SpecError(
            f"The hub has no repository {repository}. If it is private, set HF_TOKEN or run `hf auth login`."
        ) from error
    except RevisionNotFoundError as error:
        raise SpecError(f"{repository} has no branch, tag or commit {revision!r}.") from error
    except (OSError, ValueError) as error:
        if isinstance(error.__cause__, HfHubHTTPError) and error.__cause__.response.status_code == 404:
            # A mirror's answer lacks the hub's own error code, so the client keeps no note of it.
            note = _note_of_absence(f"models--{repository.replace('/', '--')}", Path(revision, name))
            with suppress(OSError):
                note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                note.touch()
            return None
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        if status in (401, 403):
            raise SpecError(
                f"Cannot fetch {uri}: the hub refuses it ({status}). "
                "The repository is absent, private or gated: check its name, and HF_TOKEN."
            ) from error
        raise SpecError(f"Cannot fetch {uri}: {error}") from error


def pin(uris: Iterable[str], commits: dict[str, str]) -> dict[str, str]:
    """Each URI as it is to be read: the files of one branch all come from one commit, even if it moves meanwhile.

    `commits` is by `REPOSITORY@REVISION`. It is kept to, and gains those that it lacks.
    """
    pinned, roots = {}, {}
    for uri in uris:
        pinned[uri] = uri
        if uri.startswith("hf://"):
            repository, revision, name = _parse(uri)
            if (branch := f"{repository}@{revision}") not in roots:
                exact = f"hf://{repository}@{commits[branch]}/{name}" if branch in commits else uri
                commits[branch], roots[branch] = _root(exact)
            pinned[uri] = f"{roots[branch]}/{name}"
    return pinned


def pin_dataset(uri: str, commit: str | None) -> tuple[str, str]:
    """The URI with a commit in it, and that commit: the one given, or else that of its revision."""
    from huggingface_hub import HfApi

    repository, revision, _ = _parse(rest := uri.replace(DATASETS, "hf://", 1))
    with _reaching(uri):
        commit = commit or HfApi().dataset_info(repository, revision=revision).sha or ""
    inside = found[3] if (found := _URI.fullmatch(rest)) else ""
    return f"{DATASETS}{repository}@{commit}/{inside or ''}", commit


def dataset_files(path: str) -> list[tuple[str, int, str]]:
    """The name, size and digest of each, for `datasets/OWNER/NAME@COMMIT`."""
    from huggingface_hub import HfApi
    from huggingface_hub.hf_api import RepoFile

    repository, _, commit = path.removeprefix("datasets/").partition("@")
    with _reaching(f"hf://{path}"):
        found = list(HfApi().list_repo_tree(repository, recursive=True, revision=commit, repo_type="dataset"))
    return sorted((each.path, each.size, each.blob_id) for each in found if isinstance(each, RepoFile))


@contextmanager
def _reaching(uri: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # some are of the client's HTTP library
        raise SpecError(f"Cannot read {uri}. If it is private or gated, set HF_TOKEN. {error}") from error


def is_cached(path: Path) -> bool:
    """Whether the path is one of the links that the client's cache is made of."""
    if not path.is_symlink():
        return False
    from huggingface_hub import constants

    return path.parent.resolve().is_relative_to(Path(constants.HF_HUB_CACHE).resolve())


def is_in_doubt(cached: Path, name: str) -> bool:
    """Whether a file that the cache lacks beside one that it has was never asked for, and so may well exist."""
    snapshot = next((each for each in cached.parents if each.parent.name == "snapshots"), None)
    if snapshot is None or not is_cached(cached):
        return False
    repository, place = snapshot.parents[1], cached.with_name(name).relative_to(snapshot.parent)
    return not ((repository / ".no_exist" / place).exists() or _note_of_absence(repository.name, place).exists())


def _note_of_absence(repository: str, place: Path) -> Path:
    """In our cache, since the client's holds nothing of ours."""
    return cache_for(f"hf://{repository}/{place}")


def _parse(uri: str) -> tuple[str, str, str]:
    if not (match := _URI.fullmatch(uri)):
        raise SpecError(
            f"{uri} names no repository. Write hf://OWNER/NAME, then perhaps @REVISION, then perhaps /FILE."
        )
    return match[1], unquote(match[2] or "main"), match[3] or "config.json"


def _root(uri: str) -> tuple[str, str]:
    """The file's commit, and its URI. Offline that is its folder in the cache, whose files are all there is."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url
    from huggingface_hub.errors import HfHubHTTPError

    repository, _, name = _parse(uri)
    if (path := fetch_from_hub(uri)) is None:
        raise SpecError(
            f"There is no file at {uri}."
            if uri.endswith(name)
            else f"{uri} is absent, or has no {name}. Check its name, or name its model's file."
        )
    snapshot = path.parents[len(Path(name).parts) - 1]
    try:
        get_hf_file_metadata(hf_hub_url(repository, name, revision=snapshot.name))
    except Exception as error:  # which kinds mean that no answer came depends on the client's HTTP library
        if not isinstance(error, HfHubHTTPError):
            return snapshot.name, str(snapshot)
    return snapshot.name, f"hf://{repository}@{snapshot.name}"
