"""Where a text's tokens and words lie, in characters."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from .tokenizer import Tokenizer

WINDOW = 1 << 16
"""The most characters that are tokenized at once, as the library takes about 200 bytes for each."""


class Words(NamedTuple):
    text: str
    tokens: int
    firsts: list[int]
    """Of each word, the position of its first token."""
    starts: list[int]
    ends: list[int]


class SpanTokenizer(Tokenizer):
    """Its encodings have offsets."""

    def _encode_batch(self, texts: list[Any]) -> list[Any]:
        return self._tokenizer.encode_batch(texts)

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Of all its tokens, and no special ones. A window ends before a space, if it has one."""
        at = 0
        while at < len(text):
            stop = at + WINDOW
            if stop < len(text) and (space := text.rfind(" ", at + 1, stop)) > 0:
                stop = space
            self._tokenizer.no_truncation()
            offsets = self._tokenizer.encode(text[at:stop], add_special_tokens=False).offsets
            yield from ((at + start, at + end) for start, end in offsets)
            at = stop

    def words(self, encoding: Any, prefix: str, text: str) -> Words:
        """As in transformers' pipeline: a token goes on with a word if it is marked, or else follows no space."""
        model, whole, found = self._tokenizer.model, prefix + text, Words(text, len(encoding), [], [], [])
        has_marks, unknown = getattr(model, "continuing_subword_prefix", None), getattr(model, "unk_token", "<unk>")
        for at, (token, (start, end), own) in enumerate(
            zip(encoding.tokens, encoding.offsets, encoding.sequence_ids, strict=True)
        ):
            if own != 0 or (prefix and end <= len(prefix)):
                continue
            goes_on = len(token) != end - start if has_marks else start and " " not in whole[start - 1 : start + 1]
            if not (found.firsts and goes_on and token != unknown):
                found.firsts.append(at)
                found.starts.append(max(start - len(prefix), 0))
                found.ends.append(0)
            found.ends[-1] = end - len(prefix)
        return found
