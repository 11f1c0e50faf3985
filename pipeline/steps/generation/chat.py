"""A checkpoint's own way from messages to tokens, and back."""

import json
import re
from functools import cached_property, partial
from typing import Any, NoReturn

from ...errors import SpecError
from ...storage import config_beside, digest, find_beside, read_text, reading
from ..feeds.text.tokenizer_files import TokenizerFiles
from ..feeds.text.vocabulary import read_tokenizer
from .prompts import Messages

MARK = "\ufdd0\ufdef"
"""It keeps a row's text from being taken for a control token, and is dropped before the text is tokenized."""
TAG = re.compile(r"<.+>|\[.+\]")


class Chat:
    def __init__(self, path: str, config: dict[str, Any]) -> None:
        file, saved = read_tokenizer(None, path)
        with reading(f"the config files of {file}"):
            files = TokenizerFiles(json.loads(saved), {}, config, path)
            list(files.amend())
            self.spec, self._template = _dropping_marks(files.spec), _template(path, files.config)
            tokens = {key: each for key, each in files.config.items() if key.endswith("_token")}
            self._names = {key: each["content"] if isinstance(each, dict) else each for key, each in tokens.items()}
            generation = config | config_beside("generation_config.json", path)
            ends = generation.get("eos_token_id")
            ends = files.ids.get(self._names.get("eos_token", "")) if ends is None else ends
            self.ends: list[int] = ends if isinstance(ends, list) else [] if ends is None else [ends]
            self.penalty = float(generation.get("repetition_penalty") or 1)
            added = [
                each["content"]
                for each in files.spec["added_tokens"]
                if each["special"] or TAG.fullmatch(each["content"])
            ]
        self.controls = re.compile("|".join(map(re.escape, sorted(added, key=len, reverse=True))) or "(?!)")

    def __getstate__(self) -> dict[str, Any]:
        return {name: each for name, each in vars(self).items() if name not in ("_tokenizer", "_render")}

    @property
    def digest(self) -> str:
        return digest(json.dumps([self.spec, self._template, self._names, self.ends, self.penalty]))

    @property
    def has_template(self) -> bool:
        return bool(self._template)

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        return Tokenizer.from_str(self.spec)

    @cached_property
    def _render(self) -> Any:
        """With no clock, so that a prompt is the same on any day."""
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
        return jinja.from_string(self._template, {"raise_exception": _refuse, **self._names}).render

    def tokens(self, messages: Messages) -> list[int]:
        from jinja2 import TemplateError

        if not self._template:
            return self._tokenizer.encode("\n\n".join(each["content"] for each in messages)).ids
        try:
            return self.encode(self._render(messages=messages, add_generation_prompt=True))
        except TemplateError as error:
            raise SpecError(f"The model's chat template cannot be applied: {error}") from error

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def decode(self, tokens: list[int]) -> str:
        return self._tokenizer.decode(tokens, skip_special_tokens=True)


def _refuse(message: str) -> NoReturn:
    raise SpecError(f"The model's chat template refuses the messages: {message}")


def _template(path: str, config: dict[str, Any]) -> str:
    found = read_text(file) if (file := find_beside("chat_template.jinja", path)) else config.get("chat_template") or ""
    found = found if isinstance(found, str) else {each["name"]: each["template"] for each in found}["default"]
    return re.sub(r"(\{%-? *(?:end)?)generation( *-?%\})", r"\1with\2", found)  # which only marks text for training


def _dropping_marks(spec: dict[str, Any]) -> str:
    """Control tokens are found before the text is normalized."""
    drop = {"type": "Replace", "pattern": {"String": MARK}, "content": ""}
    normalizer = {"type": "Sequence", "normalizers": [drop, *filter(None, [spec.get("normalizer")])]}
    added = [each | {"normalized": False} if TAG.fullmatch(each["content"]) else each for each in spec["added_tokens"]]
    return json.dumps(spec | {"normalizer": normalizer, "added_tokens": added, "padding": None, "truncation": None})
