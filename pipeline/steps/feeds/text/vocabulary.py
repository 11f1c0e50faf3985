"""A model's tokenizer.json, or one made of the plain vocabulary that an older checkpoint has in its place."""

import json
from pathlib import Path
from typing import Any

from ....errors import SpecError
from ....storage import config_beside, fetch, find_beside, read_config, read_text

BERT = {"unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "pad": "[PAD]", "mask": "[MASK]"}
ROBERTA = {"unk": "<unk>", "cls": "<s>", "sep": "</s>", "pad": "<pad>", "mask": "<mask>"}
Json = dict[str, Any]


def read_tokenizer(named: str | None, model_path: str) -> tuple[Path, str]:
    """The file that it comes from, and its JSON."""
    path = fetch(named) if named else find_beside("tokenizer.json", model_path) or find_beside("vocab.txt", model_path)
    if path:
        return path, _word_pieces(path, named or model_path) if path.name == "vocab.txt" else read_text(path)
    if (path := find_beside("vocab.json", model_path)) and (merges := find_beside("merges.txt", model_path)):
        return path, _byte_pairs(path, merges, model_path)
    raise SpecError(f"There is no tokenizer.json beside {model_path}. Set model.text.tokenizer in the job file.")


def _word_pieces(path: Path, place: str) -> str:
    """BERT's, or MPNet's, which has RoBERTa's special tokens."""
    ids = {token: at for at, token in enumerate(read_text(path).removesuffix("\n").split("\n"))}
    is_mpnet = _family(path, place, "bert", "distilbert", "electra", "mobilebert", "mpnet") == "mpnet"
    special = _special(ROBERTA | {"unk": "[UNK]"} if is_mpnet else BERT, ids, path, place)
    model = {"type": "WordPiece", "unk_token": special["unk"], "continuing_subword_prefix": "##", "vocab": ids}
    normalizer = {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True, "lowercase": True}
    normalizer["strip_accents"] = None
    parts = {"model": model | {"max_input_chars_per_word": 100}, "normalizer": normalizer}
    return _spec(parts | {"pre_tokenizer": {"type": "BertPreTokenizer"}}, special, "Roberta" if is_mpnet else "Bert")


def _byte_pairs(path: Path, merges: Path, place: str) -> str:
    _family(path, place, "roberta")
    ids, lines = read_config(path), read_text(merges).strip().split("\n")
    model = {"type": "BPE", "vocab": ids, "merges": [line for line in lines if not line.startswith("#version")]}
    split = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    return _spec({"model": model, "pre_tokenizer": split}, _special(ROBERTA, ids, path, place), "Roberta")


def _family(path: Path, place: str, *known: str) -> str:
    """Other classes read such a file in ways of their own."""
    config = config_beside("config.json", place) | config_beside("tokenizer_config.json", place)
    name = str(config.get("tokenizer_class") or config.get("model_type") or known[0])
    if (family := name.lower().removesuffix("fast").removesuffix("tokenizer")) not in known:
        raise SpecError(
            f"{path} is for {name}, and has no tokenizer.json beside it. Load it with transformers and save it again."
        )
    return family


def _special(usual: dict[str, str], ids: Json, path: Path, place: str) -> dict[str, str]:
    config = config_beside("special_tokens_map.json", place) | config_beside("tokenizer_config.json", place)
    stated = {role: config.get(f"{role}_token") or token for role, token in usual.items()}
    tokens = {role: token["content"] if isinstance(token, dict) else token for role, token in stated.items()}
    if lacking := [tokens[role] for role in ("unk", "cls", "sep") if tokens[role] not in ids]:
        raise SpecError(f"{path} is no vocabulary that can be used: it lacks {lacking[0]}.")
    return tokens


def _spec(parts: Json, special: dict[str, str], frame: str) -> str:
    ids, flags = parts["model"]["vocab"], dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": ids[token], "content": token, "special": True} | flags for token in special.values() if token in ids
    ]
    ends = {role: [special[role], ids[special[role]]] for role in ("sep", "cls")}
    ends |= {"trim_offsets": True, "add_prefix_space": False} if frame == "Roberta" else {}
    return json.dumps(
        {"version": "1.0", "added_tokens": added, "post_processor": {"type": f"{frame}Processing", **ends}} | parts
    )
