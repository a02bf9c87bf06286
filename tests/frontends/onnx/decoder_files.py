"""A seeded decoder, in the forms in which exporters write its attention."""

import numpy as np
from frontends.onnx.graphs import normal, onnx_runtime
from onnx import numpy_helper, parser

WORDS, WIDTH, HEADS, SHARED, DEPTH, POSITIONS = 50, 64, 4, 2, 16, 300

_START = """
    zero = Constant<value_int=0>()
    one = Constant<value_int=1>()
    mask_shape = Shape(attention_mask)
    total = Gather(mask_shape, one)
    x0 = Gather(words, input_ids)
"""

_MASK = """
    keys = Range(zero, total, one)
    rows = Unsqueeze(position_ids, at_2)
    behind = Sub(rows, keys)
    is_earlier = GreaterOrEqual(behind, nearest)
    is_near = Less(behind, window)
    is_seen = And(is_earlier, is_near)
    is_token = Cast<to=9>(attention_mask)
    is_allowed = And(is_seen, is_token)
    mask = Where(is_allowed, nothing, lowest)
"""

_LENGTHS = """
    counts = ReduceSum<keepdims=0>(attention_mask, at_1)
    lasts = Sub(counts, one)
    seqlens = Cast<to=6>(lasts)
    total32 = Cast<to=6>(total)
"""

_PROJECTED = """
    q# = MatMul(n#, wq#)
    k# = MatMul(n#, wk#)
    v# = MatMul(n#, wv#)
    rq# = com.microsoft.RotaryEmbedding(q#, position_ids, cos, sin)
    rk# = com.microsoft.RotaryEmbedding(k#, position_ids, cos, sin)
"""

_JOINED = """
    split_@# = Reshape(&#, by_heads)
    new_@# = Transpose<perm=[0, 2, 1, 3]>(split_@#)
    present_@# = Concat<axis=-2>(past_@#, new_@#)
    apart_@# = Unsqueeze(present_@#, repeat_axis)
    copies_@# = Expand(apart_@#, repeats)
    all_@# = Reshape(copies_@#, all_heads)
"""

_IN_STEPS = """
    split_q# = Reshape(rq#, by_heads)
    heads_q# = Transpose<perm=[0, 2, 1, 3]>(split_q#)
    across# = Transpose<perm=[0, 1, 3, 2]>(all_key#)
    scaled_q# = Mul(heads_q#, half)
    scaled_k# = Mul(across#, half)
    scores# = MatMul(scaled_q#, scaled_k#)
    masked# = Add(scores#, mask)
    weights# = Softmax(masked#)
    mixed# = MatMul(weights#, all_value#)
    by_token# = Transpose<perm=[0, 2, 1, 3]>(mixed#)
    y# = Reshape(by_token#, joined)
"""

_STANDARD = f"""
    y#, present_key#, present_value# = Attention
        <q_num_heads={HEADS}, kv_num_heads={SHARED}, is_causal=1>
        (rq#, rk#, v#, "", past_key#, past_value#)
"""

_GROUPED = f"""
    qkv# = MatMul(n#, wqkv#)
    y#, present_key#, present_value# = com.microsoft.GroupQueryAttention
        <num_heads={HEADS}, kv_num_heads={SHARED}, do_rotary=1 MORE>
        (qkv#, "", "", past_key#, past_value#, seqlens, total32, cos, sin)
"""

_LAYERS = {
    "steps": _PROJECTED
    + _JOINED.replace("@", "key").replace("&", "rk")
    + _JOINED.replace("@", "value").replace("&", "v")
    + _IN_STEPS,
    "standard": _PROJECTED + _STANDARD,
    "grouped": _GROUPED,
}


def decoder(form, layers=1, *, attributes="", merged=False, half=False, edit=str, **constants):
    """`constants` replace stored ones. `edit` changes the model's text."""
    real, name = (np.float16, "float16") if half else (np.float32, "float")
    nodes = _START + {"steps": _MASK, "standard": "", "grouped": _LENGTHS}[form]
    nodes += "n0 = SimplifiedLayerNormalization<epsilon=1e-5>(x0, gain)"
    floats = {"words": normal(WORDS, WIDTH), "gain": 1 + normal(WIDTH) / 9}
    for n in range(layers):
        nodes += _LAYERS[form].replace("#", str(n)).replace("MORE", attributes)
        nodes += f"""
            o{n} = MatMul(y{n}, wo{n})
            n{n + 1}, "", "", x{n + 1} = com.microsoft.SkipSimplifiedLayerNormalization
                <epsilon=1e-5> (o{n}, x{n}, gain)"""
        widths = {"q": HEADS, "k": SHARED, "v": SHARED, "qkv": HEADS + 2 * SHARED, "o": HEADS}
        for seed, (part, heads) in enumerate(widths.items()):
            floats[f"w{part}{n}"] = normal(WIDTH, heads * DEPTH, seed=10 * n + seed) / 6
    nodes += f"\nlogits = MatMul(n{layers}, head)"
    angles = np.outer(np.arange(POSITIONS), 0.5 ** np.arange(DEPTH // 2))
    floats |= {"head": normal(WIDTH, WORDS), "cos": np.cos(angles), "sin": np.sin(angles)}
    floats |= {"half": 0.5, "nothing": 0, "lowest": np.finfo(real).min}
    integers = {"at_1": [1], "at_2": [2], "nearest": 0, "window": POSITIONS, "repeat_axis": [2]}
    integers |= {"by_heads": [0, 0, -1, DEPTH], "repeats": [1, 1, HEADS // SHARED, 1, 1]}
    integers |= {"all_heads": [1, HEADS, -1, DEPTH], "joined": [0, 0, WIDTH]}

    caches = [f"{part}{n}" for n in range(layers) for part in ("key", "value")]
    inputs = ["int64[batch, tokens] input_ids", "int64[batch, total] attention_mask"]
    inputs += ["int64[batch, tokens] position_ids"] * (form != "grouped")
    inputs += [f"{name}[batch, {SHARED}, past, {DEPTH}] past_{x}" for x in caches]
    outputs = {"logits": f"{name}[batch, tokens, {WORDS}]"}
    outputs |= {f"present_{x}": f"{name}[batch, {SHARED}, total, {DEPTH}]" for x in caches}
    declared = ", ".join(f"{kind} {output}" for output, kind in outputs.items())
    if merged:
        inputs.append("bool[1] use_cache_branch")
        branches = (f"{x}_branch = body () => ({declared}) {{{nodes}}}" for x in ("then", "else"))
        branches = ", ".join(branches).replace("logits", "inner").replace("present", "kept")
        nodes = f"{', '.join(outputs)} = If<{branches}>(use_cache_branch)"
    text = f"""<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]>
        decoder ({", ".join(inputs)}) => ({declared}) {{{nodes}}}"""
    model = parser.parse_model(edit(text))
    for group, dtype in ((floats, real), (integers, np.int64)):
        for key, value in group.items():
            array = np.asarray(constants.get(key, value), dtype)
            model.graph.initializer.append(numpy_helper.from_array(array, key))
    return model


def expected_logits(model, tokens, pieces=1):
    """ONNX Runtime's, with the present tensors passed back between pieces of the tokens."""
    ports = [port for port in model.graph.input if "past" in port.name]
    kind = ports[0].type.tensor_type
    dtype = {1: np.float32, 10: np.float16}[kind.elem_type]
    heads, depth = (kind.shape.dim[axis].dim_value for axis in (1, 3))
    past, rows, done = [np.zeros((1, heads, 0, depth), dtype)] * len(ports), [], 0
    for piece in np.array_split(np.int64(tokens), pieces):
        start, done = done, done + len(piece)
        inputs = {"input_ids": piece[None], "attention_mask": np.ones((1, done), np.int64)}
        inputs |= {"position_ids": np.arange(start, done)[None], "use_cache_branch": [True]}
        inputs |= {port.name: x for port, x in zip(ports, past, strict=True)}
        logits, *past = onnx_runtime(model, {x.name: inputs[x.name] for x in model.graph.input})
        rows.append(logits[0])
    return np.concatenate(rows)
