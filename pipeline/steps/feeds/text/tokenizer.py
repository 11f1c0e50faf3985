"""Texts as tokens, through the `tokenizers` library."""

import json
import unicodedata
from array import array
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np

CACHED_WORDS, LONGEST_CACHED = 1 << 17, 64
SPLIT_AT_SPACES = ("BertPreTokenizer", "Whitespace", "WhitespaceSplit")
KEEP_SPACES = ("BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "StripAccents")


class Tokenizer:
    """It never pads, and cuts only as asked, whatever the file says."""

    def __init__(self, tokenizer_json: str, splits_special_tokens: bool = False) -> None:
        import tokenizers

        self._tokenizer: Any = tokenizers.Tokenizer.from_str(tokenizer_json)
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = splits_special_tokens

    def encode(self, texts: list[str | tuple[str, str]], limit: int, side: str = "right") -> list[Any]:
        """Each encoding has a length and `ids`, and can be `joined`."""
        try:
            self._tokenizer.enable_truncation(limit, direction=side)
            return self._encode_batch(texts)
        except Exception as error:  # the library has no class of its own, as for a word with no token
            raise ValueError(str(error)) from error

    def _encode_batch(self, texts: list[Any]) -> list[Any]:
        return self._tokenizer.encode_batch_fast(texts)

    def joined(self, encodings: list[Any], field: str) -> np.ndarray:
        """The `ids` or `type_ids` of all, end to end."""
        return np.fromiter(chain.from_iterable(getattr(each, field) for each in encodings), np.int64)

    def template(self) -> tuple[list[int], list[int]] | None:
        """The ids before and after any single text. None unless that is all that is added, and all are of type 0."""
        self._tokenizer.no_truncation()
        token = self._tokenizer.id_to_token(0) or ""
        try:
            whole, own = (self._tokenizer.encode(token, add_special_tokens=adds) for adds in (True, False))
        except Exception:
            return None
        if not own.ids or any(whole.type_ids) or whole.sequence_ids.count(0) != len(own):
            return None
        first = whole.sequence_ids.index(0)
        return whole.ids[:first], whole.ids[first + len(own) :]


class _Words(dict[str, bytes]):
    """The ids of each word, as int32."""

    def __init__(self, encode: Callable[[str], list[int]]) -> None:
        self._encode = encode

    def __missing__(self, word: str) -> bytes:
        ids = array("i", self._encode(word)).tobytes()
        if len(self) >= CACHED_WORDS:
            self.clear()
        if len(word) <= LONGEST_CACHED:
            self[word] = ids
        return ids


class WordTokenizer(Tokenizer):
    """For single texts, where no token spans a space. Each word is tokenized once, and none that would be cut off.

    Its encodings are arrays of ids.
    """

    @staticmethod
    def of(tokenizer_json: str, splits_special_tokens: bool) -> Tokenizer:
        """Or else a plain one."""
        settings = json.loads(tokenizer_json)
        normalizer = settings.get("normalizer") or {"normalizers": []}
        added = "".join(token["content"] for token in settings.get("added_tokens", ()))
        is_by_word = (
            (settings.get("pre_tokenizer") or {}).get("type") in SPLIT_AT_SPACES
            and all(each.get("type") in KEEP_SPACES for each in normalizer.get("normalizers", [normalizer]))
            and not any(map(str.isspace, unicodedata.normalize("NFKD", added)))  # which puts spaces in a few characters
            and not settings["model"].get("dropout")
        )
        plain = Tokenizer(tokenizer_json, splits_special_tokens)
        return WordTokenizer(plain) if is_by_word and plain.template() else plain

    def __init__(self, plain: Tokenizer) -> None:
        vars(self).update(vars(plain))
        self._before, self._after = (array("i", ids).tobytes() for ids in plain.template() or ())
        self._tokenizer.no_truncation()
        self._words = _Words(lambda word: self._tokenizer.encode(word, add_special_tokens=False).ids)

    def encode(self, texts: list[Any], limit: int, side: str = "right") -> list[Any]:
        room = max(4 * limit - len(self._before) - len(self._after), 0)
        try:
            cut = (self._first(text, room) if side == "right" else self._last(text, room) for text in texts)
            return [np.frombuffer(self._before + ids + self._after, np.int32) for ids in cut]
        except Exception as error:
            raise ValueError(str(error)) from error

    def joined(self, encodings: list[Any], field: str) -> np.ndarray:
        ids = np.concatenate(encodings)
        return ids if field == "ids" else np.zeros_like(ids)

    def _first(self, text: str, room: int) -> bytes:
        *words, rest = text.split(" ", room // 4)
        ids = b"".join(map(self._words.__getitem__, words))
        return (ids if len(ids) >= room else ids + self._words[rest])[:room]

    def _last(self, text: str, room: int) -> bytes:
        rest, *words = text.rsplit(" ", room // 4)
        ids = b"".join(map(self._words.__getitem__, words))
        ids = ids if len(ids) >= room else self._words[rest] + ids
        return ids[max(len(ids) - room, 0) :]
