"""Text files, a row each."""

import pyarrow as pa

from ...errors import SpecError
from ...rows.arrays import strings
from .files import WholeFiles


class Documents(WholeFiles):
    """A table or a note may be called .txt too, so the job must ask for this format."""

    name = "text"
    suffixes = (".txt", ".text", ".md", ".markdown", ".rst")
    is_told_by_name = False
    column = pa.field("text", pa.string())

    def value(self, content: bytes) -> pa.Array:
        encoding = self.options.encoding or "utf-8"
        try:
            text = content.decode(encoding).removeprefix("\ufeff")
        except LookupError as error:
            raise SpecError(f"input.encoding: {error}. Use one such as utf-8, cp1252 or utf-16.") from error
        except UnicodeError:
            raise ValueError(f"it is not {encoding} text. Set input.encoding, such as cp1252 or utf-16") from None
        if "\0" in text:
            raise ValueError(f"it has zero bytes, so it is not {encoding} text. Set input.encoding, such as utf-16")
        return strings([text])
