"""What one window of sound asks of Whisper's decoder, token by token, and the text that comes of it."""

import json
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from ....runtime.execute.decoding import Ask, Row
from ...errors import SpecError
from ...rows.names import listed
from ...storage import config_beside, digest, find_beside, read_config, reading
from ..generation.writing import NOT_FINITE, logarithms
from .sound import RATE, Window

TICK = RATE // 50
"""The samples from one timestamp to the next."""
NO_SPEECH, UNSURE = 0.6, -1.0
"""A window is taken for silence if Whisper finds that likelier than this, and its tokens' mean logarithm is lower."""
SHORTEST_HALVED = 4 * RATE
"""A window in which Whisper loses itself is heard again in halves, or if it is short, with no repetition allowed."""
LOOP_TOKENS = 64


class Segment(NamedTuple):
    start: float
    end: float
    text: str


@dataclass
class Transcript:
    language: int | None
    segments: list[Segment] = field(default_factory=list)
    """In no order."""
    fault: str = ""


class Heard(NamedTuple):
    tokens: int
    again: list[Window]
    """The parts of the window that are still to be heard."""


class Listener:
    def __init__(self, path: str, config: dict[str, Any], language: str | None, timestamps: bool) -> None:
        self._timestamps, self._context = timestamps, config["max_target_positions"]
        with reading(f"the tokenizer and generation_config.json beside {path}"):
            stated, whole = config | config_beside("generation_config.json", path), find_beside("tokenizer.json", path)
            ids = read_config(whole)["model"]["vocab"] if whole else config_beside("vocab.json", path)
            self._words = sorted(ids, key=ids.__getitem__)
            self.start, self._end = (
                stated["decoder_start_token_id"],
                ids["<|endoftext|>"] if "<|endoftext|>" in ids else stated["eos_token_id"],
            )
            self._untimed, self._latest_first = (
                stated["no_timestamps_token_id"],
                stated.get("max_initial_timestamp_index", 50),
            )
            self._banned, self._banned_first = (stated.get(f"{at}suppress_tokens") or [] for at in ("", "begin_"))
            is_multilingual = stated.get("is_multilingual", "lang_to_id" in stated)
            self._task = [stated["task_to_id"]["transcribe"]] if is_multilingual else []
            known = (
                {name.strip("<|>"): at for name, at in stated["lang_to_id"].items()} if is_multilingual else {"en": 0}
            )
            if len(self._words) < self._end:
                raise ValueError("words are missing")
        if language is not None and language.lower() not in known:
            raise SpecError(f"The model has no language {language!r} for model.audio. It has: {listed(known, 100)}.")
        self._languages, self.language = list(known.values()), known.get((language or "").lower())

    @property
    def digest(self) -> str:
        return digest(json.dumps(vars(self)))

    def row(self, window: Window, transcript: Transcript) -> Row[Heard]:
        """The first window with speech tells a recording's language, if the job does not.

        Whisper may leave out the end of a full window. So the parts of a long recording are timed, which shows that.
        """
        is_timed = (self._timestamps or window.is_part) and not window.has_looped
        first = logarithms((yield Ask([self.start])))[0]
        is_doubted = first[self._untimed - 1] > np.log(NO_SPEECH)
        language = transcript.language or self._languages[first[self._languages].argmax()]
        transcript.language = transcript.language if is_doubted else language
        prompt = [
            self.start,
            *([language, *self._task] if self._task else []),
            *[self._untimed] * (not is_timed),
        ]
        said, total, logits = [], 0.0, first[None]
        while len(prompt) + len(said) < self._context and not _is_looping(said):
            logits = (yield Ask(prompt + said)) if len(prompt + said) > 1 else logits
            if not np.isfinite(logits.max()):
                transcript.fault = NOT_FINITE
                return Heard(len(said), [])
            if window.has_looped:  # no three tokens may then come twice
                logits[0, [said[at + 2] for at in range(len(said) - 2) if said[at : at + 2] == said[-2:]]] = -np.inf
            token = int((allowed := self._allowed(logits[0], said, is_timed)).argmax())
            total += logarithms(allowed)[token] if is_doubted else 0
            if token == self._end:
                is_silent = total / (len(said) + 1) < UNSURE
                return Heard(len(said), [] if is_silent else self._note(said, window, transcript))
            said.append(token)
        if (size := len(window.samples)) > SHORTEST_HALVED:
            return Heard(len(said), [*window.cut(size // 4, size - size // 4)])
        return Heard(len(said), [] if window.has_looped else [window._replace(has_looped=True)])

    def _allowed(self, logits: np.ndarray, said: list[int], is_timed: bool) -> np.ndarray:
        """Timestamps open and close each segment, and never go back."""
        zero, end = self._untimed + 1, self._end
        logits[self._banned if said else self._banned + self._banned_first] = -np.inf
        logits[end + 1 : zero if is_timed else None] = -np.inf
        if not is_timed:
            return logits
        if not said:
            logits[:zero] = logits[zero + self._latest_first + 1 :] = -np.inf
            return logits
        is_time = [token >= zero for token in [zero, *said][-2:]]
        has_closed = is_time == [False, True]
        logits[zero : max(said) + (not has_closed) if not all(is_time) else None] = -np.inf
        if has_closed:
            logits[:end] = -np.inf
        if np.logaddexp.reduce(logits[zero:]) > logits[:zero].max():
            logits[:zero] = -np.inf
        return logits

    def _note(self, said: list[int], window: Window, transcript: Transcript) -> list[Window]:
        """If it ends with a segment left open, or before the speech does, the sound from there on is heard again."""
        from tokenizers.decoders import ByteLevel

        runs = [list(run) for _, run in groupby(said, lambda token: token > self._untimed)]
        size, start = len(window.samples), 0
        for at, run in enumerate(runs):
            if run[0] > self._untimed:
                start = min((run[-1] - self._untimed - 1) * TICK, size)
                is_early = window.is_part and at + 1 == len(runs) and window.goes_on_after(start)
                if start and (is_early or (len(run) > 1 and len(runs) - at <= 2)):
                    return [window.after(start)]
            elif (text := ByteLevel().decode([self._words[token] for token in run])).strip():
                stop = min((runs[at + 1][0] - self._untimed - 1) * TICK, size) if runs[at + 1 :] else size
                transcript.segments.append(Segment((window.start + start) / RATE, (window.start + stop) / RATE, text))
        return []


def _is_looping(said: list[int]) -> bool:
    last = said[-LOOP_TOKENS:]
    return len(last) == LOOP_TOKENS and any(last[size:] == last[:-size] for size in range(1, LOOP_TOKENS // 4))
