"""Writes the tiny transformer with the files, names, shapes and operators of each exporter."""

import json
from functools import partial

import numpy as np
import onnx
import tflite_graphs as tflite
from onnx import numpy_helper, parser
from tiny_transformer import CONTEXT, DEPTH, FEATURES, HEADS, LAYERS, VOCABULARY, WEIGHTS, WIDTH

# No test's greedy tokens happen to include END, unless it says so.
START, END = 1, 0
CONSTANTS = {
    "zero": np.int64(0),
    "one": np.int64(1),
    "ones": np.int64([1]),
    "lowest": np.float32(-1e30),
    "nothing": np.float32(0),
    "scale": np.float32(DEPTH**-0.5),
    "split": np.int64([0, 0, HEADS, DEPTH]),
    "joined": np.int64([0, 0, WIDTH]),
    "no_cache": np.zeros((0, HEADS, 1, DEPTH), "f4"),
}
LOGITS = f"float[batch, tokens, {VOCABULARY}] logits"
IDS = "int64[batch, tokens] input_ids"
MASK = 'int64[batch, "past + tokens"] attention_mask'
POSITIONS = "int64[batch, tokens] position_ids"
PAST, PRESENT = f"batch, {HEADS}, past, {DEPTH}", f'batch, {HEADS}, "past + tokens", {DEPTH}'
CROSS = f"batch, {HEADS}, frames, {DEPTH}"


def save(path, inputs, outputs, body, opset=18, **weights):
    model = parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>
            g ({", ".join(inputs)}) => ({", ".join(outputs)}) {{ {body} }}"""
    )
    constants = WEIGHTS | CONSTANTS | weights
    model.graph.initializer.extend(numpy_helper.from_array(x, k) for k, x in constants.items())
    onnx.save(model, path)


def write_json(path, **settings):
    path.write_text(json.dumps(settings))


def caches(pattern, shape):
    """Declares each layer's keys and values."""
    names = [pattern.format(i, part) for i in range(LAYERS) for part in ("key", "value")]
    return [f'float[{shape}] "{name}"' for name in names]


def split_heads(result, source, weight):
    return f"""{result}_flat = MatMul({source}, {weight})
               {result}_split = Reshape({result}_flat, split)
               {result} = Transpose<perm = [0, 2, 1, 3]>({result}_split)\n"""


def add_heads(result, x, attended):
    return f"""{result}_rows = Transpose<perm = [0, 2, 1, 3]>({attended})
               {result}_joined = Reshape({result}_rows, joined)
               {result} = Add({x}, {result}_joined)\n"""


def spelt_out(result, q, k, v, bias):
    return f"""{result}_keys = Transpose<perm = [0, 1, 3, 2]>({k})
               {result}_dots = MatMul({q}, {result}_keys)
               {result}_scaled = Mul({result}_dots, scale)
               {result}_scores = Add({result}_scaled, {bias})
               {result}_weights = Softmax({result}_scores)
               {result} = MatMul({result}_weights, {v})\n"""


def transformer(
    layer, positions="position_ids", ids="input_ids", logits="logits", table="embedding"
):
    """`layer(i)` computes x{i + 1} from x{i}."""
    return f"""words = Gather({table}, {ids})
               places = Gather(position, {positions})  x0 = Add(words, places)
               {"".join(map(layer, range(LAYERS)))}  {logits} = MatMul(x{LAYERS}, head)"""


def projections(i):
    return "".join(split_heads(f"{part}{i}", f"x{i}", f"w{part}{i}") for part in "qkv")


def extent(result, tensor, axis):
    return f"{result}_all = Shape({tensor})  {result} = Gather({result}_all, {axis})\n"


def causal_bias(total):
    return f"""keys = Range(zero, {total}, one)  {extent("count", "input_ids", "one")}
               first = Sub({total}, count)  queries = Range(first, {total}, one)
               column = Unsqueeze(queries, ones)  seen = LessOrEqual(keys, column)\n"""


def write_config(folder, **generation):
    write_json(folder / "config.json", max_position_embeddings=CONTEXT, eos_token_id=299)
    write_json(folder / "generation_config.json", eos_token_id=END, **generation)


def optimum(folder, quantised=False):
    """The cache grows by Concat, and the graph builds the causal mask."""

    def layer(i):
        key, value = f'"present.{i}.key"', f'"present.{i}.value"'
        return f"""{projections(i)}
            {key} = Concat<axis = 2>("past_key_values.{i}.key", k{i})
            {value} = Concat<axis = 2>("past_key_values.{i}.value", v{i})
            {spelt_out(f"a{i}", f"q{i}", key, value, "bias")}
            {add_heads(f"x{i + 1}", f"x{i}", f"a{i}")}"""

    body = f"""{extent("total", "attention_mask", "one")} {causal_bias("total")}
        real = Cast<to = 9>(attention_mask)  visible = And(seen, real)
        bias = Where(visible, nothing, lowest)"""
    weights = {}
    if quantised:
        weights = {"bytes": np.int8(WEIGHTS["embedding"] * 25), "step": np.float32(0.04)}
        body += " table = DequantizeLinear(bytes, step)\n"
    save(
        folder / "model.onnx",
        [IDS, *caches("past_key_values.{}.{}", PAST), MASK, POSITIONS],
        [LOGITS, *caches("present.{}.{}", PRESENT)],
        body + transformer(layer, table="table" if quantised else "embedding"),
        **weights,
    )
    write_config(folder)


def uncached(folder):
    def layer(i):
        attention = f"a{i} = Attention<is_causal = 1>(q{i}, k{i}, v{i})\n"
        return projections(i) + attention + add_heads(f"x{i + 1}", f"x{i}", f"a{i}")

    save(folder / "model.onnx", [IDS, POSITIONS], [LOGITS], transformer(layer), opset=23)
    write_config(folder)


def genai(folder, counts_positions=True, **weights):
    """GroupQueryAttention, with the lengths taken from the mask and the head size left open.

    Unless it counts its positions from the mask's width, its caches may have spare rows.
    """

    def layer(i):
        return f"""q{i} = MatMul(x{i}, wq{i})  k{i} = MatMul(x{i}, wk{i})
            v{i} = MatMul(x{i}, wv{i})
            a{i}, "present.{i}.key", "present.{i}.value" = com.microsoft.GroupQueryAttention
                <num_heads = {HEADS}, kv_num_heads = {HEADS}> (q{i}, k{i}, v{i},
                "past_key_values.{i}.key", "past_key_values.{i}.value", last32, total32)
            x{i + 1} = Add(x{i}, a{i})\n"""

    counting = causal_bias("total") if counts_positions else ""
    body = f"""{extent("total", "attention_mask", "one")} {counting}
        total32 = Cast<to = 6>(total)  sum = ReduceSum<keepdims = 0>(attention_mask, ones)
        last = Sub(sum, one)  last32 = Cast<to = 6>(last)"""
    save(
        folder / "tiny.onnx",
        [IDS, "int64[batch, total] attention_mask"]
        + ([] if counts_positions else [POSITIONS])
        + caches("past_key_values.{}.{}", f"batch, {HEADS}, past, kv_cache_dim"),
        [LOGITS, *caches("present.{}.{}", f"batch, {HEADS}, total, kv_cache_dim")],
        body + transformer(layer, "queries" if counts_positions else "position_ids"),
        **weights,
    )
    inputs = {"input_ids": "input_ids", "past_key_names": "past_key_values.%d.key"}
    outputs = {"logits": "logits", "present_key_names": "present.%d.key"}
    decoder = {"filename": "tiny.onnx", "head_size": DEPTH, "inputs": inputs, "outputs": outputs}
    model = {"context_length": CONTEXT, "eos_token_id": [END], "decoder": decoder}
    write_json(folder / "genai_config.json", model=model, search={"do_sample": True, "top_k": 50})


def torch_attention(folder, ids="input_ids", positions="position_ids"):
    """Opset 23's Attention. The outputs have the names of the operators that made them."""

    def layer(i):
        return f"""{projections(i)} a{i}, getitem_{i}_key, getitem_{i}_value =
            Attention(q{i}, k{i}, v{i}, attention_mask, cache_{i}_key, cache_{i}_value)
            {add_heads(f"x{i + 1}", f"x{i}", f"a{i}")}"""

    save(
        folder / "exported.onnx",
        [f"int64[1, s0] {ids}", f"int64[s0] {positions}", "bool[1, 1, s0, s2] attention_mask"]
        + caches("cache_{}_{}", f"1, {HEADS}, s1, {DEPTH}"),
        [f"float[1, s0, {VOCABULARY}] linear_7"]
        + caches("getitem_{}_{}", f'1, {HEADS}, "s0 + s1", {DEPTH}'),
        transformer(layer, positions, ids, "linear_7"),
        opset=23,
    )
    write_config(folder)


def torch_scatter(folder, room=CONTEXT):
    """Opset 24's TensorScatter, which writes into a cache that doesn't grow."""

    def layer(i):
        return f"""{projections(i)}
            new_key_cache_{i} = TensorScatter(key_cache_{i}, k{i}, write_indices)
            new_value_cache_{i} = TensorScatter(value_cache_{i}, v{i}, write_indices)
            a{i} = Attention(q{i}, new_key_cache_{i}, new_value_cache_{i}, mask, , ,
                             nonpad_kv_seqlen)
            {add_heads(f"x{i + 1}", f"x{i}", f"a{i}")}"""

    shape = f"1, {HEADS}, {room}, {DEPTH}"
    save(
        folder / "model.onnx",
        [IDS, POSITIONS, "int64[1] write_indices", "int64[1] nonpad_kv_seqlen"]
        + [f"float[tokens, {room}] mask", *caches("{1}_cache_{0}", shape)],
        [LOGITS, *caches("new_{1}_cache_{0}", shape)[::-1]],
        transformer(layer),
        opset=24,
    )
    if room != CONTEXT:
        write_config(folder)


def seq2seq_step(has_past, masked, suffix=""):
    """The body of one of optimum's two decoders. As in a traced export, the one with a past has no
    causal mask."""

    def layer(i):
        def present(side, part):
            return f'"present.{i}.{side}.{part}{suffix}"'

        def past(side, part):
            return f'"past_key_values.{i}.{side}.{part}"'

        text = projections(i)
        for part in ("key", "value"):
            new = f"{part[0]}{i}"
            if has_past:
                parts = f"{past('decoder', part)}, {new}"
                text += f"{present('decoder', part)} = Concat<axis = 2>({parts})\n"
                text += f"{present('encoder', part)} = Identity(no_cache)\n"
            else:
                text += f"{present('decoder', part)} = Identity({new})\n"
                text += split_heads(f"c{new}", "encoder_hidden_states", f"wc{new}")
                text += f"{present('encoder', part)} = Identity(c{new})\n"
        own = [present("decoder", part) for part in ("key", "value")]
        cross = [(past if has_past else present)("encoder", part) for part in ("key", "value")]
        return (
            text
            + spelt_out(f"a{i}", f"q{i}", *own, "nothing" if has_past else "bias")
            + add_heads(f"y{i}", f"x{i}", f"a{i}")
            + split_heads(f"cq{i}", f"y{i}", f"wcq{i}")
            + spelt_out(f"ca{i}", f"cq{i}", *cross, "cross_bias" if masked else "nothing")
            + add_heads(f"x{i + 1}", f"y{i}", f"ca{i}")
        )

    body = extent("given", "input_ids", "one")
    if has_past:
        body += "two = Add(one, one)" + extent("held", ' "past_key_values.0.decoder.key"', "two")
    body += f"total = Add(given, {'held' if has_past else 'zero'}) {causal_bias('total')}"
    body += "bias = Where(seen, nothing, lowest)\n"
    if masked:
        body += """real = Cast<to = 9>(encoder_attention_mask)
                   cross_bias = Where(real, nothing, lowest)\n"""
    return body + transformer(layer, "queries", logits=f"logits{suffix}")


def encoder_decoder(folder, is_merged, hears):
    """As optimum exports T5 or, if it `hears` features, Whisper."""
    hidden = f"float[batch, frames, {WIDTH}]"
    if hears:
        inputs = [f"float[batch, {FEATURES}, 7] input_features"]
        body = """rows = Transpose<perm = [0, 2, 1]>(input_features)
                  last_hidden_state = MatMul(rows, listen)"""
    else:
        inputs = ["int64[batch, frames] input_ids", "int64[batch, frames] attention_mask"]
        body = "real = Mul(input_ids, attention_mask)  last_hidden_state = Gather(embedding, real)"
    save(folder / "encoder_model.onnx", inputs, [f"{hidden} last_hidden_state"], body)

    ids = [IDS] if hears else ["int64[batch, frames] encoder_attention_mask", IDS]
    states = [f"{hidden} encoder_hidden_states"]
    pasts = caches("past_key_values.{}.decoder.{}", PAST)
    pasts += caches("past_key_values.{}.encoder.{}", CROSS)

    def outputs(suffix=""):
        own = caches("present.{}.decoder.{}" + suffix, PRESENT)
        return [LOGITS + suffix, *own, *caches("present.{}.encoder.{}" + suffix, CROSS)]

    if is_merged:
        later, first = (
            f"""step{suffix} () => ({", ".join(outputs(suffix))})
                {{ {seq2seq_step(has_past, not hears, suffix)} }}"""
            for has_past, suffix in [(True, "_later"), (False, "_first")]
        )
        names = ", ".join(declaration.split()[-1] for declaration in outputs())
        body = f"{names} = If(use_cache_branch) <then_branch = {later}, else_branch = {first}>"
        inputs = [*ids, *states, *pasts, "bool[1] use_cache_branch"]
        save(folder / "decoder_model_merged.onnx", inputs, outputs(), body)
    else:
        first, later = (seq2seq_step(has_past, not hears) for has_past in (False, True))
        save(folder / "decoder_model.onnx", ids + states, outputs(), first)
        own = outputs()[: 1 + 2 * LAYERS]
        save(folder / "decoder_with_past_model.onnx", ids + pasts, own, later)
    write_config(folder, decoder_start_token_id=START)


def litert_signature(name, count, is_transposed):
    """With the transposed layout of the cache, the mask is an input. Otherwise it is a table."""
    operators = []

    def op(kind, inputs, shape, name=None, **options):
        result = tflite.Tensor(options.pop("dtype", np.float32), shape, name=name)
        operators.append(tflite.op(kind, inputs, result, **options))
        return result

    def reshape(x, *shape, **options):
        return op("RESHAPE", [x, list(shape)], shape, **options)

    def transpose(x, *order):
        return op("TRANSPOSE", [x, list(order)], tuple(x.shape[axis] for axis in order))

    def dense(x, weight, name=None):
        matrix = np.ascontiguousarray(WEIGHTS[weight].T)
        return op("FULLY_CONNECTED", [x, matrix], (1, count, len(matrix)), name, keepNumDims=True)

    tokens = tflite.Tensor(np.int32, (1, count), name="tokens")
    positions = tflite.Tensor(np.int32, (count,), name="input_pos")
    inputs, outputs = [tokens, positions], []
    if is_transposed:
        inputs.append(mask := tflite.Tensor(shape=(1, 1, count, CONTEXT), name="mask"))
    else:
        table = np.triu(np.full((CONTEXT, CONTEXT), -np.inf, "f4"), 1)
        mask = op("GATHER", [table, positions], (count, CONTEXT))
    first = op("SLICE", [positions, [0], [1]], (1,), dtype=np.int32)

    def updated(cache_name, rows, order):
        """Returns the whole cache as [1, heads, tokens, depth]."""
        shape = tuple((1, CONTEXT, HEADS, DEPTH)[axis] for axis in order)
        inputs.append(past := tflite.Tensor(shape=shape, name=cache_name))
        start = op("MUL", [first, [int(axis == 1) for axis in order]], (4,), dtype=np.int32)
        new = transpose(reshape(rows, 1, count, HEADS, DEPTH), *order)
        outputs.append(op("DYNAMIC_UPDATE_SLICE", [past, new, start], shape, cache_name))
        return transpose(outputs[-1], *(order.index(axis) for axis in (0, 2, 1, 3)))

    words = op("GATHER", [WEIGHTS["embedding"], tokens], (1, count, WIDTH))
    places = op("GATHER", [WEIGHTS["position"], positions], (count, WIDTH))
    x = op("ADD", [words, places], words.shape)
    orders = [(0, 2, 1, 3), (0, 2, 3, 1)] if is_transposed else [(0, 1, 2, 3)] * 2
    for i in range(LAYERS):
        q = transpose(reshape(dense(x, f"wq{i}"), 1, count, HEADS, DEPTH), 0, 2, 1, 3)
        k = updated(f"kv_cache_k_{i}", dense(x, f"wk{i}"), orders[0])
        v = updated(f"kv_cache_v_{i}", dense(x, f"wv{i}"), orders[1])
        scores = op("BATCH_MATMUL", [q, k], (1, HEADS, count, CONTEXT), adjY=True)
        scores = op("MUL", [scores, [DEPTH**-0.5]], scores.shape)
        weights = op("SOFTMAX", [op("ADD", [scores, mask], scores.shape)], scores.shape, beta=1.0)
        attended = transpose(op("BATCH_MATMUL", [weights, v], q.shape), 0, 2, 1, 3)
        x = op("ADD", [x, reshape(attended, *x.shape)], x.shape)
    if name == "decode":
        outputs.append(dense(x, "head", "logits"))
    return tflite.graph(*operators, inputs=inputs[::-1], outputs=outputs, signature=name)


def litert(folder, is_transposed=False):
    """As litert-torch writes it: only `decode` gives logits, and it isn't the first signature."""
    counts = {"prefill_16": 16, "prefill_4": 4, "decode": 1}
    graphs = [litert_signature(name, count, is_transposed) for name, count in counts.items()]
    (folder / "tiny_f32_ekv48.tflite").write_bytes(tflite.model(*graphs))


DECODER_ONLY = {
    "optimum": optimum,
    "uncached": uncached,
    "genai": genai,
    "genai_spare_rows": partial(genai, counts_positions=False),
    "torch_attention": torch_attention,
    "torch_scatter": torch_scatter,
    "torch_scatter_open": partial(torch_scatter, room="room"),
    "litert": litert,
    "litert_transposed": partial(litert, is_transposed=True),
}
ENCODER_DECODERS = {
    "t5": partial(encoder_decoder, is_merged=False, hears=False),
    "t5_merged": partial(encoder_decoder, is_merged=True, hears=False),
    "whisper": partial(encoder_decoder, is_merged=False, hears=True),
    "whisper_merged": partial(encoder_decoder, is_merged=True, hears=True),
}
STYLES = {
    **DECODER_ONLY,
    **ENCODER_DECODERS,
    "quantised": partial(optimum, quantised=True),
    "odd_names": partial(torch_attention, ids="words_in", positions="where"),
}
