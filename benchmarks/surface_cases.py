"""The models and rows of surface.py. Weights are random."""

import io
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from models import xgboost
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = np.array([f"w{i}" for i in range(8000)])
TOKENS, IMAGE_SIDE = 512, 96

ENCODER = """g (int64[N, T] input_ids, int64[N, T] attention_mask) => (float[N, 128] y)
    <int64[4] heads = {0, 0, 4, 32}, int64[3] merged = {0, 0, 128}, int64[2] middle = {1, 2}, int64[1] tokens = {1},
     float root = {5.656854}, float one = {1}, float hidden = {-10000}> {
    wide = Unsqueeze(attention_mask, middle)  real = Cast<to = 1>(wide)  pad = Sub(one, real)  bias = Mul(pad, hidden)
    h = Gather(table, input_ids)
    q = MatMul(h, wq)  k = MatMul(h, wk)  v = MatMul(h, wv)
    q4 = Reshape(q, heads)  k4 = Reshape(k, heads)  v4 = Reshape(v, heads)
    qh = Transpose<perm = [0, 2, 1, 3]>(q4)  kh = Transpose<perm = [0, 2, 3, 1]>(k4)
    vh = Transpose<perm = [0, 2, 1, 3]>(v4)  s = MatMul(qh, kh)  d = Div(s, root)  b = Add(d, bias)
    p = Softmax(b)  c = MatMul(p, vh)  t = Transpose<perm = [0, 2, 1, 3]>(c)  m = Reshape(t, merged)
    o = MatMul(m, wo)  r = Add(o, h)  n = LayerNormalization(r, gain)
    u = MatMul(n, up)  g = Gelu(u)  f = MatMul(g, down)  e = Add(f, n)  out = LayerNormalization(e, gain)
    y = ReduceMean<keepdims = 0>(out, tokens)
}"""


def _model(text: str, **shapes: tuple[int, ...]) -> onnx.ModelProto:
    model, rng = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}'), np.random.default_rng(0)
    for name, shape in shapes.items():
        terms = np.prod(shape[1:]) if len(shape) == 4 else shape[0]
        weight = rng.standard_normal(shape, np.float32) / np.float32(terms**0.5)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return model


def network(inputs: int, hidden: int, outputs: int) -> onnx.ModelProto:
    text = f"g (float[N, {inputs}] x) => (float[N, {outputs}] y) {{ a = MatMul(x, v) b = Relu(a) y = MatMul(b, w) }}"
    return _model(text, v=(inputs, hidden), w=(hidden, outputs))


def encoder() -> onnx.ModelProto:
    """One transformer layer, and the mean of its tokens."""
    square = dict.fromkeys(["wq", "wk", "wv", "wo"], (128, 128))
    return _model(ENCODER, table=(len(WORDS), 128), gain=(128,), up=(128, 512), down=(512, 128), **square)


def convolutions() -> onnx.ModelProto:
    shapes = {f"w{i}": (b, a, 3, 3) for i, (a, b) in enumerate(itertools.pairwise([3, 32, 64, 128, 256]))}
    conv = "Conv<strides = [2, 2], pads = [1, 1, 1, 1]>"
    layers = "".join(f"c{i} = {conv}(h{i}, w{i})  h{i + 1} = Relu(c{i})  " for i in range(4))
    text = f"""g (float[N, 3, {IMAGE_SIDE}, {IMAGE_SIDE}] x) => (float[N, 10] y)
        {{ h0 = Identity(x)  {layers}  p = GlobalAveragePool(h4)  f = Flatten(p)  y = MatMul(f, head) }}"""
    return _model(text, head=(256, 10), **shapes)


def save_tokenizer(file: Path) -> None:
    tokenizer = Tokenizer(models.WordPiece({word: i for i, word in enumerate(WORDS.tolist())}, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.enable_truncation(TOKENS)
    tokenizer.save(str(file))


def numbers(columns: int, rows: int, rng: np.random.Generator) -> dict:
    return {f"f{i}": values for i, values in enumerate(rng.standard_normal((columns, rows), np.float32))}


def documents(rows: int, rng: np.random.Generator) -> dict:
    return {"text": [" ".join(rng.choice(WORDS, 4 * TOKENS).tolist()) for _ in range(rows)]}


def photos(rows: int, rng: np.random.Generator) -> dict:
    files = [io.BytesIO() for _ in range(rows)]
    for file in files:
        Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).resize((IMAGE_SIDE,) * 2).save(file, "JPEG")
    return {"image": [file.getvalue() for file in files]}


@dataclass(frozen=True)
class Case:
    model: Callable[[], onnx.ModelProto]
    columns: Callable[[int, np.random.Generator], dict]
    large_rows: int
    batch_rows: int
    """In one call of the peer, and of `Engine.run`."""
    binding: dict = field(default_factory=lambda: {"inputs": {"x": "f*"}})
    file_rows: int | None = None


CASES = {
    "mlp": Case(partial(network, 32, 128, 1), partial(numbers, 32), 4_000_000, 2048),
    "trees": Case(partial(xgboost, 2000), partial(numbers, 32), 250_000, 2048),
    "2000-columns": Case(partial(network, 2000, 64, 1), partial(numbers, 2000), 50_000, 2048),
    "wide-output": Case(partial(network, 32, 64, 2048), partial(numbers, 32), 25_000, 512),
    "tiny-files": Case(partial(network, 32, 128, 1), partial(numbers, 32), 30_000, 2048, file_rows=10),
    "long-documents": Case(encoder, documents, 1500, 2, {"text": {"column": "text", "max_length": TOKENS}}),
    "images": Case(convolutions, photos, 5000, 16, {"image": {"column": "image"}}),
}
