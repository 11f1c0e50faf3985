"""A step that runs a checkpoint on our decoder: its files, and its graphs in each precision that it may need."""

import posixpath
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field

from ....runtime import PRECISIONS, ModelError, Target
from ...errors import SpecError
from ...keys import FilePath
from ...storage import digest_files, fetch, fetch_if_present, read_config
from ...storage.cache import once, recall, remember
from ..model.cached import are_older
from ..model.locating import Commits, Located
from ..step import BoundStep
from ..steward import Steward
from ..tolerance import Choice, Memory, Tabulator, Tuner, precisions_within

T = TypeVar("T", bound=tuple)

LIKELY_INT16 = 3e-3
"""From this tolerance on, the other workers begin in int16 while one chooses."""
LEAST_AT_ONCE = 4
CALL_WORK = 1e13
"""In multiplications: what one core does in a minute or two."""


class CheckpointKeys(Located):
    path: FilePath
    """A checkpoint's folder, or `hf://OWNER/NAME[@REVISION]`."""
    outputs: Annotated[dict[str, str], Field(min_length=1)] | None = None
    """Output column to one of the usual ones. Default: all of those."""
    tolerance: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The relative error to accept in each row's logits, for speed. Default: none, and so float32."""


class CheckpointStep(BoundStep):
    def __init__(self, given: CheckpointKeys, check: Callable[[dict[str, Any]], None]) -> None:
        """`check` raises ModelError for a config of the wrong kind."""
        from ....runtime.importers.checkpoints.weights import INDEX, weight_files
        from ....runtime.importers.define import ModelFiles

        (options, self._commits), self._loaded_at = given.located(), time.time()
        self.name, self.path = given.path if "://" in given.path else Path(given.path).name, options.path
        self.options: Any = options
        if posixpath.basename(self.path) != "config.json":
            raise SpecError(f"This step needs a checkpoint's folder or hf://OWNER/NAME, and {self.name} is neither.")
        self.config, folder = read_config(source := fetch(self.path)), posixpath.dirname(self.path)
        files = ModelFiles(source, self.name, lambda file: fetch_if_present(posixpath.join(folder, file)))
        with self._loading():
            check(self.config)
            self._weights = [path for name, path in weight_files(files).items() if name != INDEX]
        self._guess: Choice | None = None
        self._files, self._digest = files.paths, digest_files(files.paths)

    def rows_at_once(self, tokens: float, most: int) -> int:
        """For rows of about so many tokens."""
        fitting = CALL_WORK / (tokens * sum(file.stat().st_size for file in self._weights) / 2)
        return int(min(max(fitting, LEAST_AT_ONCE), most))

    def stewards(self, decided: Mapping[str, Any], *, thorough: bool) -> Mapping[str, Steward]:
        stewards: dict[str, Steward] = {"commits": Commits(self._commits)}
        if tolerance := self.options.tolerance:
            key = f"choice {self.fingerprint()}"
            memory = Memory(lambda: recall(key) or self._guess, partial(remember, key))
            stewards["tolerance"] = (Tabulator if thorough else Tuner)(tolerance, decided.get("tolerance"), memory)
        return stewards

    def fingerprint(self) -> dict[str, str]:
        return {"model": self._digest} | ({"tolerance": repr(self.options.tolerance)} if self.options.tolerance else {})

    def explain(self) -> list[str]:
        return [f"{branch} is commit {commit}" for branch, commit in self._commits.items()]

    def compiled(self, make: Callable[[Any, list[str]], T], target: Target, *, thorough: bool) -> T:
        """`make` is given the tensors and the precisions. Its result is cached, and starts with the model to narrow."""
        tolerance = self.options.tolerance
        precisions: list[str] = list(PRECISIONS) if thorough and tolerance else precisions_within(tolerance)

        def make_anew() -> T:
            from ....runtime.importers.checkpoints.weights import Tensors

            with self._loading():
                made = make(Tensors(*self._weights), precisions)
            if not are_older(self._files, self._loaded_at) and digest_files(self._files) != self._digest:
                raise SpecError(f"{self.name} changed while it was being loaded. Submit the job again.")
            return made

        made = once(f"{self._digest} decoder {precisions} {target.identity}", make_anew)
        if (tolerance or 0) >= LIKELY_INT16:
            self._guess = Choice({step.name: "int16" for step in made[0].steps if "int16" in step.variants}, [0], 0, 0)
        return made

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            raise SpecError(f"Cannot load {self.name}: {str(error).rstrip('.')}.") from error
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            reason = f"{type(error).__name__}: {error}"
            raise SpecError(
                f"Cannot load {self.name}: it is damaged, or does not fit its weights ({reason})."
            ) from error
