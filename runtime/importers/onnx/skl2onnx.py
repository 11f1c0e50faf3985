"""Where skl2onnx writes a graph that differs from scikit-learn, and the graph tells enough to put that right."""

import re
import warnings
from collections.abc import Collection
from itertools import pairwise

import numpy as np

from ...editing import GraphBuilder, infer
from ...ir import Graph, Node, Value
from ...ir.onnx_messages import messages
from ...operators import OURS
from ...operators.tabular.strings import Vocabulary
from .stop_words import ENGLISH

ASCII_WORD, WORD = "[a-zA-Z0-9_]+", r"\w\w+"
"""What it writes for the default token_pattern, and what that matches."""
TELLING_WORDS = 200
"""English texts with so many different words would have a stop word among them, had those not been removed."""
IMPUTER_INPUTS = "i_col x dist_chunk non_missing_fix_x mask_fit_x dist_idx_map mask row_missing_idx _fit_x n_neighbors"


def mend_skl2onnx(graph: Graph) -> None:
    build, changed = GraphBuilder(graph), set()
    for node in graph.all_nodes:
        if not changed.isdisjoint(node.inputs):
            infer(node, graph.budget)
            changed.update(node.outputs)
        mend, name, reason = _MENDS.get(node.op, (None, "", ""))
        if mend and node.output.varies and (mended := mend(build, node)):
            graph.redefine(node.output, mended)
            graph.corrections |= {name: f"{reason}, as in scikit-learn"} if name else {}
            changed.add(node.output)


def take_over_imputers(model: messages.ModelProto) -> None:
    """Before functions are inlined. KNNImputer's fails on a row with no values, and hides its shape behind branches."""
    known = {(each.domain, each.name) for each in model.functions if " ".join(each.input) == IMPUTER_INPUTS}
    for node in model.graph.node:
        if (node.domain, node.op_type) in known:
            node.domain, node.op_type = OURS, "ImputeColumn"


def _before(value: Value, *ops: str) -> Value:
    while node := value.made_by(*ops):
        value = node.inputs[0]
    return value


def _count_terms(build: GraphBuilder, node: Node) -> Value | None:
    """StringNormalizer, Tokenizer and TfIdfVectorizer -> CountTerms.

    They would split words at every letter outside ASCII, count one letter as a word, and drop stop words from the
    batch where they should from a text.
    """
    tokenizer = _before(node.inputs[0], "Flatten").made_by("Tokenizer")
    if not tokenizer or "tokenexp" not in tokenizer.attributes or node.attributes["mode"] != "TF":
        return None
    normalizer = tokenizer.inputs[0].made_by("StringNormalizer", "Scan")
    texts = _before(normalizer.inputs[0], "Reshape") if normalizer else tokenizer.inputs[0]
    if texts.shape is None or texts.shape[1:] not in ((), (1,)):
        return None
    given, case = node.attributes, _normalizer_attributes(normalizer)
    pool, pattern = given["pool_strings"], tokenizer.attributes["tokenexp"]
    spans = enumerate(pairwise([*given["ngram_counts"], len(pool)]), start=1)
    terms = [pool[at : at + length] for length, (start, stop) in spans for at in range(start, stop, length)]
    is_default = pattern == ASCII_WORD and min(map(len, pool)) > 1
    try:
        with warnings.catch_warnings(action="error"):
            token = None if pattern == "." else re.compile(WORD if is_default else pattern)
    except (re.error, FutureWarning):  # it was written for ONNX Runtime
        return None
    columns = dict(zip(map((" " if token else "").join, terms), given["ngram_indexes"].tolist(), strict=True))
    if not 0 <= min(columns.values()) <= max(columns.values()) < len(terms):
        return None
    lengths = range(given["min_gram_length"], min(given["max_gram_length"], len(given["ngram_counts"]) + 1) + 1)
    lowercase = bool(normalizer) and not case.get("is_case_sensitive")
    skipped = _stop_words(case.get("stopwords", ()), columns)
    vocabulary = Vocabulary(columns, len(terms), lengths, token, lowercase, skipped)
    return build.op("CountTerms", texts, vocabulary=vocabulary)


def _stop_words(exported: Collection[str], terms: Collection[str]) -> frozenset[str]:
    """The words that n-grams skip. An export lists none since scikit-learn 1.5, and before that rare terms too."""
    words = {word for term in (*terms, *(each for each in exported if " " in each)) for word in term.split()}
    is_english = sum(word.isascii() and word.isalpha() for word in words) >= TELLING_WORDS
    return ENGLISH if is_english and words.isdisjoint(ENGLISH) else frozenset(exported) - words


def _normalizer_attributes(node: Node | None) -> dict:
    """With the option `keep_empty_string`, the normalizer is the body of a Scan."""
    if not node or node.op != "Scan":
        return node.attributes if node else {}
    given = node.attributes["body"].node[0].attribute
    return {each.name: each.i or [text.decode() for text in each.strings] for each in given}


def _sublinear_counts(build: GraphBuilder, node: Node) -> Value | None:
    """log(count + 1) -> log(count) + 1, where there is a count."""
    plus_one = node.inputs[0].made_by("Add")
    if not plus_one or "plus1logged" not in node.output.name:
        return None
    counts = plus_one.inputs[0]
    zero, one = np.zeros((), counts.dtype), np.ones((), counts.dtype)
    return build.op("Where", build.op("Equal", counts, zero), zero, build.op("Add", build.op("Log", counts), one))


def _divided(build: GraphBuilder, x: Value, size: Value) -> Value:
    is_zero = build.op("Equal", size, np.zeros((), x.dtype))
    return build.op("Div", x, build.op("Where", is_zero, np.ones((), x.dtype), size))


def _largest_magnitude(build: GraphBuilder, node: Node) -> Value | None:
    """ONNX's MAX norm is the largest value, whatever its sign."""
    x = node.inputs[0]
    if node.attributes.get("norm") != "MAX" or x.dtype != np.float32:
        return None
    return _divided(build, x, build.op("ReduceMax", build.op("Abs", x), [-1]))


def _row_of_zeros(build: GraphBuilder, node: Node) -> Value | None:
    """In float64 it spells a Normalizer out, and divides 0 by 0."""
    x, size = node.inputs
    total = _before(size, "Sqrt").made_by("ReduceSum", "ReduceSumSquare")
    is_norm = total and _before(total.inputs[0], "Abs") is x and (total.op != "ReduceSum" or total.inputs[0] is not x)
    # A classifier's probabilities are divided so too, and never are all 0.
    is_features = not _before(x, "Concat").made_by("Sigmoid", "Softmax")
    return _divided(build, x, size) if is_norm and is_features and x.dtype == np.float64 else None


def _neighbour_distances(build: GraphBuilder, node: Node) -> Value | None:
    """With `weights="distance"` it negates distances that never were negated, and so weighs all neighbours alike."""
    nearest = node.inputs[0].made_by("TopK")
    is_negated = nearest and nearest.attributes.get("largest") == 0 and node.inputs[1].scalar == -1
    is_weight = any(reader.op == "Max" for reader in node.output.consumers)
    return build.op("Identity", node.inputs[0]) if is_negated and is_weight else None


def _one_against_one(build: GraphBuilder, node: Node) -> Value | None:
    """OneVsOneClassifier's label is left as the number of the class."""
    best = node.inputs[0].made_by("ArgMax")
    if not best or "ovr_output" not in best.inputs[0].name or node.output.name != "output_label":
        return None
    zipped = next((each.attributes for each in best.inputs[0].consumers if each.op == "ZipMap"), {})
    labels = zipped.get("classlabels_int64s", np.array(zipped.get("classlabels_strings", []), object))
    if labels.tolist() == list(range(len(labels))):
        return None
    return build.op("Gather", labels, best.output)


def _outside_radius(build: GraphBuilder, node: Node) -> Value | None:
    """A neighbour that is too far has the index -1, and no weight. Only Gather takes such an index."""
    targets, indices = node.inputs
    if targets.rank != 1 or not _before(indices, "Flatten", "Reshape", "Cast").made_by("Where"):
        return None
    return build.op("Gather", targets, build.op("Reshape", indices, [1, -1]))


def _chosen_columns(build: GraphBuilder, node: Node) -> Value | None:
    """Gather tells its shape, where Compress does not."""
    x, mask = node.inputs
    if mask.constant is None or node.attributes.get("axis") != 1:
        return None
    return build.op("Gather", x, np.flatnonzero(mask.constant), axis=1)


_MENDS = {
    "Compress": (_chosen_columns, "", ""),
    "TfIdfVectorizer": (_count_terms, "words", "texts are now split into words"),
    "Log": (_sublinear_counts, "sublinear_tf", "sublinear_tf now gives 1 + log(count)"),
    "Normalizer": (_largest_magnitude, "max norm", "the max norm is now the largest magnitude"),
    "Div": (_row_of_zeros, "row of zeros", "a row of zeros now stays zeros when it is normalized"),
    "Mul": (_neighbour_distances, "neighbours", "neighbours are now weighed by their distance"),
    "ArrayFeatureExtractor": (_outside_radius, "radius", "neighbours outside the radius are now left out"),
    **dict.fromkeys(["Cast", "Identity"], (_one_against_one, "labels", "the label is now the class, not its number")),
}
"""By operator: what gives the node's output anew, and the correction's name and reason."""
