"""A tokenizer as transformers loads it: tokenizer.json, amended by the config files beside it.

Which keys count depends on the tokenizer's class. Many configs carry keys that their class never reads.
"""

import json
import re
from collections.abc import Iterator
from itertools import count
from typing import Any

from ....errors import SpecError
from ....storage.model_files import config_beside

Json = dict[str, Any]

AS_SAVED = ("pretrained", "tokenizersbackend")
"""Classes that take tokenizer.json as it is."""
BERT = ("bert", "distilbert", "electra", "mobilebert", "mpnet", "funnel", "convbert", "squeezebert", "layoutlm")
GPT2 = ("gpt2", "roberta", "bart", "longformer", "deberta", "gptneox", "codegen")
LLAMA = ("llama", "codellama")
READ_BY = {
    "add_bos_token": ("", *LLAMA, "gemma", "gptneox", "cohere"),
    "do_lower_case": ("", "albert", "debertav2", "rembert", "xlnet"),
    "keep_accents": ("", "albert", "rembert", "xlnet"),
    "split_by_punct": ("debertav2",),
    "src_lang": ("nllb", "mbart", "mbart50"),
}
"""The empty name stands for a class that is not stated, or that comes with the model."""
PAD_LEFT = (*LLAMA, "gemma", "cohere", "xlnet", "siglip2")
SPLIT_AT_SPACES = ("t5", "udop", "albert", "xlnet", "xlmroberta", "camembert", "mbart")
BERT_KEYS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
FLAGS = ("single_word", "lstrip", "rstrip", "normalized")
LISTS = {"normalizer": "normalizers", "pre_tokenizer": "pretokenizers", "post_processor": "processors"}


class TokenizerFiles:
    def __init__(self, spec: Json, overrides: Json, model_config: Json, *places: str | None) -> None:
        """`spec` is the content of tokenizer.json, and is amended in place."""
        self.spec, self._places = spec, places
        self.config: Json = config_beside("tokenizer_config.json", *places) | overrides
        if "added_tokens_decoder" not in self.config:
            self.config |= config_beside("special_tokens_map.json", *places)
        stated = self.config.get("tokenizer_class") or model_config.get("tokenizer_class")
        name = "" if "auto_map" in self.config else stated or model_config.get("model_type") or ""
        self.family = re.sub("Tokenizer(Fast)?$|[-_]", "", name).lower()
        if stated and self.family in BERT:
            self.config = {"do_lower_case": True, "strip_accents": None, "tokenize_chinese_chars": True} | self.config
        if stated and self.family in GPT2:
            self.config = {"add_prefix_space": False} | self.config
        vocabulary = spec["model"].get("vocab") or {}
        self.ids = dict(vocabulary) if isinstance(vocabulary, dict) else {t: i for i, (t, _) in enumerate(vocabulary)}
        self.ids |= {token["content"]: token["id"] for token in spec.setdefault("added_tokens", [])}

    def side(self, kind: str) -> str:
        """Of `truncation` or `padding`."""
        default = "left" if kind == "padding" and self.family in PAD_LEFT else "right"
        side = self.config.get(f"{kind}_side") or (self.spec.get(kind) or {}).get("direction", default).lower()
        if side not in ("left", "right"):
            raise ValueError(f"{kind}_side is {side!r}, not left or right")
        return side

    def id_of(self, key: str) -> int | None:
        """Of a token that the config names, such as `pad_token`."""
        return self.ids.get(_token(self.config[key])["content"]) if self.config.get(key) else None

    @property
    def special_tokens(self) -> list[Json]:
        named = [each for key, each in self.config.items() if key.endswith("_token") and isinstance(each, str | dict)]
        for key in ("additional_special_tokens", "extra_special_tokens"):
            more = self.config.get(key) or []
            named += more.values() if isinstance(more, dict) else more
        return list(map(_token, named))

    def amend(self) -> Iterator[str]:
        """Yields each key that changed something."""
        yield from self._add_tokens()
        if self.family in AS_SAVED or self.spec.get("version") != "1.0":  # transformers rebuilds no later format
            return
        self._refuse_conflicts()
        yield from self._normalize()
        yield from self._add_prefix_space()
        yield from self._drop_last_spaces()
        yield from self._add_ends()

    def _stated(self, key: str) -> bool | None:
        return self.config.get(key) if self.family in READ_BY[key] else None

    def _parts(self, stage: str, within: Json | None = None) -> list[Json]:
        part = within or self.spec.get(stage)
        if part and part["type"] == "Sequence":
            return [each for inner in part[LISTS[stage]] for each in self._parts(stage, inner)]
        return [part] if part else []

    def _find(self, stage: str, kind: str) -> Json | None:
        return next((part for part in self._parts(stage) if part["type"] == kind), None)

    def _splice(self, stage: str, first: list[Json], without: tuple[str, ...] = ()) -> None:
        parts = first + [part for part in self._parts(stage) if part["type"] not in without]
        self.spec[stage] = {"type": "Sequence", LISTS[stage]: parts} if parts else None

    def _add_tokens(self) -> Iterator[str]:
        known = {token["content"]: token for token in self.spec["added_tokens"]}
        if "added_tokens_decoder" in self.config:
            key, decoder = "added_tokens_decoder", self.config["added_tokens_decoder"]
            listed = [_token(decoder[number], is_special=False) for number in sorted(decoder, key=int)]
        else:
            key, numbers = "added_tokens.json", config_beside("added_tokens.json", *self._places)
            special = {token["content"] for token in self.special_tokens}
            new = sorted(numbers.keys() - known.keys(), key=numbers.__getitem__)
            listed = [_token(text, is_special=text in special) for text in new]
        free_ids = count(max(self.ids.values(), default=-1) + 1)

        def add(token: Json) -> None:
            if token["content"] not in self.ids:
                self.ids[token["content"]] = next(free_ids)
            known[token["content"]] = {"id": self.ids[token["content"]], **token}
            self.spec["added_tokens"] = sorted(known.values(), key=lambda each: each["id"])

        for token in listed:
            if any(known.get(token["content"], {}).get(flag) != token[flag] for flag in FLAGS):
                add(token)
                yield key
        for token in self.special_tokens:
            if token["content"] in self.ids and token["content"] not in known:  # with no id, the model never saw it
                add(token)
                yield "special tokens"

    def _refuse_conflicts(self) -> None:
        for key, stated, stage, sign in [
            ("src_lang", self._stated("src_lang"), "post_processor", json.dumps(self._stated("src_lang"))),
            ("fix_mistral_regex", self.config.get("fix_mistral_regex"), "pre_tokenizer", "p{Lu}"),
        ]:
            if stated and sign not in json.dumps(self.spec.get(stage)):
                raise SpecError(
                    f"tokenizer.json does not do what {key} in tokenizer_config.json says. "
                    "Load the tokenizer with transformers and save it again."
                )

    def _normalize(self) -> Iterator[str]:
        if bert := self._find("normalizer", "BertNormalizer"):
            before = _effects(bert)
            bert |= {name: self.config[key] for key, name in BERT_KEYS.items() if key in self.config}
            yield from (key for key, old, new in zip(BERT_KEYS, before, _effects(bert), strict=True) if old != new)
            return
        for key, stage, wanted, kinds in [
            ("do_lower_case", "normalizer", True, ("Lowercase",)),
            ("keep_accents", "normalizer", False, ("NFKD", "StripAccents")),
            ("split_by_punct", "pre_tokenizer", True, ("Punctuation",)),
        ]:
            is_there = bool(self._find(stage, kinds[-1]))
            if (stated := self._stated(key)) is not None and (stated == wanted) != is_there:
                self._splice(stage, [] if is_there else [{"type": kind} for kind in kinds], without=kinds)
                yield key

    def _add_prefix_space(self) -> Iterator[str]:
        stated, legacy = self.config.get("add_prefix_space"), self.config.get("legacy")
        if byte_level := self._find("pre_tokenizer", "ByteLevel"):
            if stated not in (None, byte_level["add_prefix_space"]) and self.family not in (*LLAMA, "clip"):
                byte_level["add_prefix_space"] = stated
                yield "add_prefix_space"
            return
        metaspace, prepends = self._find("pre_tokenizer", "Metaspace"), self._find("normalizer", "Prepend")
        if not (metaspace or prepends) or self.family in ("t5", "gemma"):
            return
        wanted = scheme = _scheme(metaspace or {})
        if stated is False:
            wanted = "first" if self.family == "debertav2" else "never"
        elif self.family in LLAMA and (legacy is not None or (stated and scheme == "never")):
            wanted = "always" if legacy else "first"
        elif stated and (scheme == "never" or self.family == "debertav2"):
            wanted = "always"
        if wanted == scheme:
            return
        if not metaspace:
            metaspace = {"type": "Metaspace", "replacement": "▁", "split": False}
            self._splice("normalizer", [], without=("Prepend", "Replace"))
            self._splice("pre_tokenizer", [metaspace])
        metaspace.pop("add_prefix_space", None)
        metaspace["prepend_scheme"] = wanted
        yield "add_prefix_space" if "never" in (wanted, scheme) or legacy is None else "legacy"

    def _drop_last_spaces(self) -> Iterator[str]:
        """As SentencePiece does. Some converters left a space at the end, or before a special token, as a token."""
        metaspace = self._find("pre_tokenizer", "Metaspace")
        drops = self._find("pre_tokenizer", "WhitespaceSplit") or self._find("normalizer", "Strip")
        if self.family in SPLIT_AT_SPACES and metaspace and _scheme(metaspace) == "always" and not drops:
            self._splice("pre_tokenizer", [{"type": "WhitespaceSplit"}])
            yield "tokenizer_class"

    def _add_ends(self) -> Iterator[str]:
        others = {part["type"] for part in self._parts("post_processor")} - {"TemplateProcessing", "ByteLevel"}
        if self.family not in READ_BY["add_bos_token"] or others:
            return
        template, ends, changed = self._find("post_processor", "TemplateProcessing") or {"single": [{}]}, {}, []
        for end, place in (("bos", 0), ("eos", -1)):
            token = template["single"][place].get("SpecialToken")
            ends[end] = template["special_tokens"][token["id"]]["ids"] if token else []
            if (stated := self.config.get(f"add_{end}_token")) not in (None, bool(ends[end])):
                if (number := self.id_of(f"{end}_token")) is None and stated:
                    raise SpecError(f"tokenizer_config.json sets add_{end}_token, but names no known {end}_token.")
                ends[end] = [number] if stated else []
                changed.append(f"add_{end}_token")

        def framed(name: str, type_id: int) -> list[Json]:
            bos, eos = ([{"SpecialToken": {"id": end, "type_id": type_id}}] * bool(ends[end]) for end in ends)
            return [*bos, {"Sequence": {"id": name, "type_id": type_id}}, *eos]

        if changed:
            special = {end: {"id": end, "ids": ids, "tokens": [end] * len(ids)} for end, ids in ends.items() if ids}
            pieces = {"single": framed("A", 0), "pair": framed("A", 0) + framed("B", 1), "special_tokens": special}
            self.spec["post_processor"] = {"type": "TemplateProcessing", **pieces}
        yield from changed


def _token(given: str | Json, is_special: bool = True) -> Json:
    """An entry of `added_tokens`, but for its id."""
    given = {"content": given} if isinstance(given, str) else given
    is_special = is_special or given.get("special", False)
    token = {"content": "", **dict.fromkeys(FLAGS, False), "normalized": not is_special}
    return {key: given.get(key, default) for key, default in token.items()} | {"special": is_special}


def _scheme(metaspace: Json) -> str:
    return metaspace.get("prepend_scheme", "always" if metaspace.get("add_prefix_space", True) else "never")


def _effects(bert: Json) -> tuple[bool, bool, bool]:
    """Unless it is told, this normalizer strips accents when it lowercases."""
    strips = bert["lowercase"] if bert.get("strip_accents") is None else bert["strip_accents"]
    return bert["lowercase"], strips, bert["handle_chinese_chars"]
