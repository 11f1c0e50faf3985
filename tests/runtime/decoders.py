"""A small decoder with a key-value cache, whose sizes are spelled out as an exporter does."""

import numpy as np

from .harness import floats, model_from

WIDTH, HEADS, DEPTH, POSITIONS = 16, 2, 8, 400
CONSTANTS = {"i0": 0, "i1": 1, "i2": 2, "v0": [0], "v1": [1], "v23": [2, 3], "heads": [HEADS], "width": [WIDTH]}

START = """
    given = Shape(ids)  rows = Gather(given, i0)  new = Gather(given, i1)  cached = Shape(keys_0)
    past = Gather(cached, i2)  total = Add(past, new)  places = Range(past, total, i1)
    words = Gather(table, ids)  where = Gather(positions, places)  x_0 = Add(words, where)
    past1 = Unsqueeze(past, v0)  total1 = Unsqueeze(total, v0)
    starts = Concat<axis = 0>(past1, v0)  ends = Concat<axis = 0>(total1, total1)
    visible = Slice(triangle, starts, ends, v23)"""
LAYER = """
    lead# = Shape<end = 2>(x#)  depth# = Div(width, heads)  split# = Concat<axis = 0>(lead#, heads, depth#)
    q# = MatMul(x#, wq)  q4# = Reshape(q#, split#)  qh# = Transpose<perm = [0, 2, 1, 3]>(q4#)
    k# = MatMul(x#, wk)  k4# = Reshape(k#, split#)  kh# = Transpose<perm = [0, 2, 1, 3]>(k4#)
    all_keys# = Concat<axis = 2>(keys#, kh#)  kt# = Transpose<perm = [0, 1, 3, 2]>(all_keys#)
    s# = MatMul(qh#, kt#)  m# = Where(visible, s#, lowest)  p# = Softmax(m#)  c# = MatMul(p#, all_keys#)
    ct# = Transpose<perm = [0, 2, 1, 3]>(c#)  merged# = Concat<axis = 0>(lead#, width)  o# = Reshape(ct#, merged#)
    NEXT = Add(o#, x#)"""


def decoder(layers):
    """Its keys are also its values."""
    body = " ".join(LAYER.replace("#", f"_{at}").replace("NEXT", f"x_{at + 1}") for at in range(layers))
    inputs = ", ".join(f"float[n, {HEADS}, p, {DEPTH}] keys_{at}" for at in range(layers))
    outputs = ", ".join(f"float[] all_keys_{at}" for at in range(layers))
    text = f"g (int64[n, t] ids, {inputs}) => (float[] y, {outputs}) {{ {START} {body} y = Identity(x_{layers}) }}"
    weights = {"wq": floats(WIDTH, WIDTH, scale=0.2), "wk": floats(WIDTH, WIDTH, seed=1, scale=0.2)}
    weights |= {"table": floats(50, WIDTH), "positions": floats(POSITIONS, WIDTH), "lowest": np.float32(-1e30)}
    return model_from(text, triangle=np.tri(POSITIONS, dtype=bool)[None, None], **weights | CONSTANTS)


def feed(layers, rows, past, new):
    keys = {f"keys_{at}": floats(rows, HEADS, past, DEPTH, seed=at) for at in range(layers)}
    return {"ids": np.random.default_rng(past).integers(0, 50, (rows, new)), **keys}
