"""One face for the `tokenizers` library, whose interface changed at 1.0."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

Text = str | tuple[str, str]


class Tokenizer:
    """It never pads, and it cuts only as it is asked to, whatever the file says."""

    def __init__(self, tokenizer_json: str, splits_special_tokens: bool = False) -> None:
        import tokenizers

        self._library: Any = tokenizers
        self._splits = splits_special_tokens
        self._is_compiled = hasattr(tokenizers, "CompiledTokenizer")
        self._tokenizer = self._library.Tokenizer.from_str(tokenizer_json)
        if self._is_compiled:
            self._library.set_max_threads(1)  # the other cores have actors of their own
            self._tokenizer = self._tokenizer.compile()
        else:
            self._tokenizer.no_padding()
            self._tokenizer.encode_special_tokens = splits_special_tokens

    def encode(self, texts: list[Text], limit: int, side: str = "right") -> list[Any]:
        """Each encoding has a length and `ids`, and can be `joined`."""
        try:
            return self._encode(texts, limit, side)
        except Exception as error:  # the library has no class of its own, as for a word with no token
            raise ValueError(str(error)) from error

    def _encode(self, texts: list[Text], limit: int, side: str) -> list[Any]:
        if self._is_compiled:
            truncation = self._library.Truncation(limit, direction=side)
            return self._tokenizer.encode_batch(
                texts, padding=None, truncation=truncation, encode_special_tokens=self._splits
            )
        self._tokenizer.enable_truncation(limit, direction=side)
        return self._tokenizer.encode_batch_fast(texts)

    def joined(self, encodings: Sequence[Any], field: str) -> np.ndarray:
        """The `ids` or `type_ids` of all, end to end."""
        if self._is_compiled:
            return np.concatenate([np.from_dlpack(getattr(each, f"{field}_dlpack")) for each in encodings])
        return np.fromiter(chain.from_iterable(getattr(each, field) for each in encodings), np.int64)
