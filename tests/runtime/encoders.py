"""A small transformer encoder, spelled as each generation of exporter does."""

import numpy as np

from .harness import floats, model_from

WIDTH, HEADS, DEPTH, POSITIONS = 24, 3, 8, 80
CONSTANTS = {
    "one": np.float32(1), "half": np.float32(0.5), "two": np.float32(2), "nought": np.float32(0),
    "root2": np.float32(2**0.5), "epsilon": np.float32(1e-5), "lowest": np.finfo(np.float32).min,
    "root_depth": np.float32(DEPTH**0.5), "each_scale": np.float32(DEPTH**-0.25), "old_mask": np.float32(-10000),
    "i0": 0, "i1": 1, "v0": [0], "v1": [1], "v2": [2], "v12": [1, 2], "last": [-1], "heads": [HEADS], "depth": [DEPTH],
    "width": [WIDTH], "v123": [1, 2, 3], "v012": [0, 1, 2], "by_head": [0, 0, -1, DEPTH], "merged": [0, 0, -1],
}  # fmt: skip

MASKS = {
    "arithmetic": "wide = Unsqueeze(mask, v12) real = Cast<to = 1>(wide) pad = Sub(one, real) bias = Mul(pad, lowest)",
    "old": "wide = Unsqueeze(mask, v12) real = Cast<to = 1>(wide) pad = Sub(one, real) bias = Mul(pad, old_mask)",
    "gathered": """
        flags = Cast<to = 9>(mask)  rows = Gather(sizes, i0)  length = Gather(sizes, i1)
        r = Range(i0, rows, i1)  t = Range(i0, length, i1)  r4 = Unsqueeze(r, v123)  t4 = Unsqueeze(t, v012)
        both = Max(r4, t4)  grid = Shape(both)  r5 = Expand(r4, grid)  t5 = Expand(t4, grid)
        r6 = Unsqueeze(r5, last)  t6 = Unsqueeze(t5, last)  at = Concat<axis = -1>(r6, t6)  keys = GatherND(flags, at)
        queries = Transpose<perm = [0, 1, 3, 2]>(t4)  always = GreaterOrEqual(queries, i0)  visible = And(always, keys)
        bias = Where(visible, nought, lowest)""",
}

SPLIT = """
    shape# = Concat<axis = 0>(sizes, heads, depth)
    q4# = Reshape(q#, shape#)  k4# = Reshape(k#, shape#)  v4# = Reshape(v#, by_head)
    qh# = Transpose<perm = [0, 2, 1, 3]>(q4#)  kh# = Transpose<perm = [0, 2, 1, 3]>(k4#)
    vh# = Transpose<perm = [0, 2, 1, 3]>(v4#)  kt# = Transpose<perm = [0, 2, 3, 1]>(k4#)"""
MERGE = "ct# = Transpose<perm = [0, 2, 1, 3]>(c#)  context# = Reshape(ct#, merged)"
ATTENTIONS = {
    "divided": (
        "arithmetic",
        "s# = MatMul(qh#, kt#) d# = Div(s#, root_depth) b# = Add(d#, bias) p# = Softmax(b#) c# = MatMul(p#, vh#)",
    ),
    "minus-10000": (
        "old",
        "s# = MatMul(qh#, kt#) d# = Div(s#, root_depth) b# = Add(bias, d#) p# = Softmax(b#) c# = MatMul(p#, vh#)",
    ),
    "dynamo": (
        "gathered",
        """size# = Shape<start = 1, end = 2>(x#)  flat# = Concat<axis = 0>(last, size#, depth)
        k3# = Reshape(kh#, flat#)
        t3# = Transpose<perm = [0, 2, 1]>(k3#)  lead# = Shape<end = 2>(kh#)
        back# = Concat<axis = 0>(lead#, depth, size#)
        t4# = Reshape(t3#, back#)  qs# = Mul(qh#, each_scale)  ks# = Mul(t4#, each_scale)  s# = MatMul(qs#, ks#)
        b# = Add(s#, bias)  p# = Softmax(b#)  nan# = IsNaN(p#)  z# = Where(nan#, nought, p#)  c# = MatMul(z#, vh#)""",
    ),
    "masked-fill": (
        "arithmetic",
        """qs# = Div(qh#, root_depth)  s# = MatMul(qs#, kt#)  hide# = Equal(wide, i0)  all# = Shape(s#)
        full# = Expand(hide#, all#)  b# = Where(full#, lowest, s#)  p# = Softmax(b#)  c# = MatMul(p#, vh#)""",
    ),
    "relative-positions": (
        "arithmetic",
        """size# = Shape<start = 1, end = 2>(x#)  ends# = Concat<axis = 0>(size#, size#)
        from# = Concat<axis = 0>(v0, v0)
        near# = Slice(distances, from#, ends#, v12)  s# = MatMul(qh#, kt#)  d# = Div(s#, root_depth)
        r# = Add(d#, near#)
        b# = Add(r#, bias)  p# = Softmax(b#)  c# = MatMul(p#, vh#)""",
    ),
    "operator": ("gathered", "c# = Attention(qh#, kh#, vh#, bias)"),
    "causal-operator": ("gathered", "c# = Attention<is_causal = 1>(qh#, kh#, vh#)"),
}
NORMALIZE = """
    mean@ = ReduceMean(in@, last)  centred@ = Sub(in@, mean@)  square@ = Pow(centred@, two)
    var@ = ReduceMean(square@, last)
    safe@ = Add(var@, epsilon)  std@ = Sqrt(safe@)  unit@ = Div(centred@, std@)  gained@ = Mul(unit@, gain)
    out@ = Add(gained@, shift)"""
LAYER = f"""
    q0# = MatMul(x#, wq)  q# = Add(shift, q0#)  k# = MatMul(x#, wk)  v0# = MatMul(x#, wv)  v# = Add(v0#, gain)
    {SPLIT}  ATTENTION  {MERGE}
    o# = MatMul(context#, wo)  in_a# = Add(o#, x#)  {NORMALIZE.replace("@", "_a#")}
    up# = MatMul(out_a#, w1)  e0# = Div(up#, root2)  e1# = Erf(e0#)  e2# = Add(e1#, one)  e3# = Mul(up#, e2#)
    e4# = Mul(e3#, half)  down# = MatMul(e4#, w2)  in_b# = Add(down#, out_a#)  {NORMALIZE.replace("@", "_b#")}"""
HEADS_ON_TOP = {
    "hidden": "y = Identity(out_b_1)",
    "first-token": "first = Gather<axis = 1>(out_b_1, i0)  y = MatMul(first, wo)",
    "mean": """
        m3 = Unsqueeze(mask, last)  like = Shape(out_b_1)  mx = Expand(m3, like)  mf = Cast<to = 1>(mx)
        kept = Mul(out_b_1, mf)
        total = ReduceSum<keepdims = 0>(kept, v1)  n = ReduceSum<keepdims = 0>(mf, v1)  n1 = Max(n, one)
        y = Div(total, n1)""",
    "unmasked-mean": "y = ReduceMean<keepdims = 0>(out_b_1, v1)",
}


def encoder(spelling="divided", head="hidden", *, normalized=False, **changed):
    """normalized: whether the embeddings are, as in BERT. Other keywords replace weights and constants."""
    embed = "LayerNormalization(embedded, gain, shift)" if normalized else "Identity(embedded)"
    mask, attention = ATTENTIONS[spelling]
    layers = [LAYER.replace("ATTENTION", attention).replace("#", f"_{at}") for at in range(2)]
    text = f"""g (int64[n, t] ids, int64[n, t] mask) => (float[] y) {{
        sizes = Shape(ids)  t1 = Shape<start = 1>(ids)  places = Slice(positions, v0, t1, v1)
        words = Gather(table, ids)  embedded = Add(words, places)  x_0 = {embed}
        {MASKS[mask]}  {layers[0]}  x_1 = Identity(out_b_0)  {layers[1]}  {HEADS_ON_TOP[head]}
    }}"""
    weights = {name: floats(WIDTH, WIDTH, seed=seed, scale=0.3) for seed, name in enumerate(["wq", "wk", "wv", "wo"])}
    weights |= {"w1": floats(WIDTH, 40, scale=0.3), "w2": floats(40, WIDTH, scale=0.3), "table": floats(50, WIDTH)}
    weights |= {"gain": floats(WIDTH), "shift": floats(WIDTH, seed=1), "positions": floats(1, POSITIONS, WIDTH)}
    return model_from(text, opset=23, distances=floats(HEADS, POSITIONS, POSITIONS), **weights | CONSTANTS | changed)


def batch(*lengths):
    mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
    return {"ids": np.random.default_rng(0).integers(0, 50, mask.shape), "mask": mask.astype(np.int64)}
