"""From `model.path` to the one file that stands for a model, in one commit if it is on the hub."""

import posixpath
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

from pydantic import PrivateAttr

from ....runtime.ir.facts import FOLDERS
from ...errors import SpecError
from ...keys import Options
from ...storage import Location, fetch_if_present, find_beside, pin, read_config
from ..steward import Steward

INSIDE = (*FOLDERS, "0_Transformer/config.json")
"""The last is where older sentence-transformers models have it."""


def locate(paths: list[str], model: str, commits: dict[str, str]) -> dict[str, str]:
    """What each of a step's paths is to be read as. `commits` are kept to, and gains those that it lacks."""
    found = pin(paths, commits)
    if not found[model].startswith("hf://") and not fetch_if_present(found[model]):
        inside = (posixpath.join(found[model], name) for name in INSIDE)
        found[model] = next(filter(fetch_if_present, inside), found[model])
        if (location := Location.parse(found[model])).is_local and location.info().type.name == "Directory":
            raise SpecError(f"{model} is a folder with no {' and no '.join(FOLDERS)}. Name the model's file.")
    return found


def key_implied_by(path: str) -> str | None:
    """That of the step which a checkpoint needs, if it is no plain model."""
    config = read_config(fetch_if_present(path)) if posixpath.basename(path) == "config.json" else {}
    architecture = str(config.get("architectures"))
    is_pooled = "ForCausalLM" in architecture and find_beside("modules.json", path)
    return (
        "audio"
        if "WhisperForCond" in architecture
        else "generate"
        if "ForCausalLM" in architecture and not is_pooled
        else None
    )


class Located(Options):
    """The keys of a step that has a `path`."""

    _commits: dict[str, str] = PrivateAttr(default_factory=dict)

    def resumed(self, decided: Mapping[str, Any]) -> Self:
        options = self.model_copy()
        options._commits = decided.get("commits", {})
        return options

    def located(self) -> tuple[Self, dict[str, str]]:
        """With the commits that its paths are in."""
        commits = dict(self._commits)
        return self.with_paths(partial(locate, model=vars(self)["path"], commits=commits)), commits


class Commits(Steward):
    """A resume takes the files that the job began with, although their branch has moved."""

    def __init__(self, commits: Mapping[str, str]) -> None:
        self._commits = dict(commits)

    def decision(self) -> Any:
        return self._commits or None
