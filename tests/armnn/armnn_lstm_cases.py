"""Adds the four LSTMs to `CASES`.

A parameter's name is its role and then its gate. The roles are input weights, recurrent weights,
bias, peephole and layer norm, and the gates are input, forget, cell and output.
"""

import itertools

import layer_oracles as oracles
import numpy as np
from armnn_cases import Case, floats, narrowed, positive, register
from armnn_files import Tensor, quantised

BATCH, FEATURES, CELLS = 2, 3, 5
MANDATORY = "wf wc wo rf rc ro bf bc bo"
# In the order of the schema's tables.
FIELDS = f"{MANDATORY} wi ri pi bi projection projection_bias pf po ni nf nc no".split()
Q_FIELDS = f"{MANDATORY} wi ri bi projection projection_bias pi pf po ni nf nc no".split()
QUANTISED_FIELDS = [role + gate for role in "wrb" for gate in "ifco"]
FLAGS = "cifg", "peephole", "projection", "layer_norm"


def parameters(cifg=0, peephole=0, projection=0, layer_norm=0):
    """Returns them, and the width of the output."""
    width = 4 if projection else CELLS
    shapes = {"w": (CELLS, FEATURES), "r": (CELLS, width), "b": (CELLS,)}
    gates = "fco" if cifg else "ifco"
    p = {role + gate: floats(*shape) / 2 for role, shape in shapes.items() for gate in gates}
    p |= {"p" + gate: floats(CELLS) / 2 for gate in gates if peephole and gate != "c"}
    p |= {"n" + gate: positive(CELLS) / 2 for gate in gates if layer_norm}
    if projection:
        p |= {"projection": floats(width, CELLS), "projection_bias": floats(width) / 4}
    return p, width


def step(p, x, h, c, activate=np.tanh, cell_clip=np.inf, projection_clip=np.inf, hidden=None):
    """Returns h and c. `hidden` rounds the values before the projection."""

    def gate(name, cell):
        total = x @ p["w" + name].T + h @ p["r" + name].T + p.get("p" + name, 0) * cell
        if "n" + name in p:
            total = oracles.normalise(total, -1, 1e-8) * p["n" + name]
        return total + p["b" + name]

    forget = oracles.sigmoid(gate("f", c))
    admit = oracles.sigmoid(gate("i", c)) if "wi" in p else 1 - forget
    c = np.clip(forget * c + admit * activate(gate("c", c)), -cell_clip, cell_clip)
    y = oracles.sigmoid(gate("o", c)) * activate(c)
    if "projection" in p:
        y = (hidden(y) if hidden else y) @ p["projection"].T + p["projection_bias"]
        y = np.clip(y, -projection_clip, projection_clip)
    return y, c


def table(names, tensors):
    return {names.index(name): tensor.constant() for name, tensor in tensors.items()}


def real(tensors):
    return {name: tensor.real() for name, tensor in tensors.items()}


def add_float_step(flags, code=4, activate=np.tanh):
    p, width = parameters(**flags)
    operands = floats(BATCH, FEATURES), floats(BATCH, width), floats(BATCH, CELLS)
    clips = {"cell_clip": 0.9, "projection_clip": 0.8}
    h, c = map(narrowed, step(p, *operands, activate, **clips))
    scratch = Tensor(np.zeros((BATCH, CELLS * (3 if flags["cifg"] else 4)), np.float32))
    fields = {2: table(FIELDS, {name: Tensor(w) for name, w in p.items()})}
    options = flags | clips | {"activation": code}
    inputs = [Tensor(x) for x in operands]
    case = Case("Lstm", inputs, [scratch, h, c, h], options, [], fields, returned=slice(1, None))
    # Arm NN 20.08 crashes as it writes an input gate that has no peephole.
    case.is_old = bool(flags["cifg"] or flags["peephole"])
    register(case, "plain")


def add_sequence(flags, time_major, hybrid):
    p, width = parameters(**flags)
    tensors = {name: Tensor(w) for name, w in p.items()}
    if hybrid:
        tensors |= {name: quantised(w, np.int8, 1 / 64) for name, w in p.items() if w.ndim == 2}
    x, h, c = floats(4, BATCH, FEATURES), floats(BATCH, width), floats(BATCH, CELLS)
    inputs = [Tensor(x if time_major else x.swapaxes(0, 1)), Tensor(h), Tensor(c)]
    steps = []
    for x_now in x:
        h, c = step(real(tensors), x_now, h, c)
        steps.append(h)
    outputs = [narrowed(y) for y in (h, c, np.stack(steps, 0 if time_major else 1))]
    options = flags | {"activation": 4, "time_major": time_major}
    fields = {2: table(FIELDS, tensors)}
    for slots in outputs, outputs[2:]:
        case = Case("UnidirectionalSequenceLstm", inputs, slots, options, [], fields)
        register(case, "hybrid" if hybrid else "plain")


def integer_operands(dtype, zero, width):
    x, h = (quantised(np.tanh(floats(BATCH, n)), dtype, 2**-7, zero) for n in (FEATURES, width))
    return x, h, quantised(floats(BATCH, CELLS), np.int16, 2**-11)


def add_q_lstm(flags):
    p, width = parameters(**flags)
    x, h, c = integer_operands(np.int8, 0, width)
    hidden_scale = h.scale
    bias_scale = 2**-12 / 1024 if flags["layer_norm"] else x.scale / 64
    types = {"w": (np.int8, 1 / 64), "r": (np.int8, 1 / 64), "b": (np.int32, bias_scale)}
    types |= {"p": (np.int16, 2**-12), "n": (np.int16, 2**-12)}
    types |= {"projection": (np.int8, 1 / 32), "projection_bias": (np.int32, hidden_scale / 32)}
    tensors = {name: quantised(w, *types.get(name) or types[name[0]]) for name, w in p.items()}

    def hidden(y):
        return quantised(y, np.int8, hidden_scale).real()

    y, cell = step(real(tensors), x.real(), h.real(), c.real(), hidden=hidden)
    y, cell = quantised(y, np.int8, h.scale), quantised(cell, np.int16, c.scale)
    options = flags | {f"{gate}_scale": 2**-12 for gate in ("input", "forget", "cell", "output")}
    options |= {"hidden_zero": 0, "hidden_scale": hidden_scale}
    fields = {2: table(Q_FIELDS, tensors)}
    # Arm NN's reference backend rounds every partial sum, and drops the biases of plain gates.
    case = Case("QLstm", [x, h, c], [y, cell, y], options, [], fields, is_old=False)
    register(case, "int8")


def add_quantised_lstm():
    p, width = parameters()
    x, h, c = integer_operands(np.uint8, 128, width)
    weights, bias = (np.uint8, 1 / 64, 120), (np.int32, x.scale / 64)
    tensors = {name: quantised(w, *bias if w.ndim == 1 else weights) for name, w in p.items()}
    y, cell = step(real(tensors), x.real(), h.real(), c.real())
    outputs = [quantised(cell, np.int16, c.scale), quantised(y, np.uint8, h.scale, h.zero)]
    fields = {1: table(QUANTISED_FIELDS, tensors)}
    # Arm NN's reference backend lacks this layer.
    register(Case("QuantizedLstm", [x, c, h], outputs, {}, [], fields, is_old=False), "uint8")


def add_lstms():
    all_flags = [dict(zip(FLAGS, on, strict=True)) for on in itertools.product((0, 1), repeat=4)]
    for flags in all_flags:
        add_float_step(flags)
    add_float_step(all_flags[4], 1, lambda x: np.maximum(x, 0))
    add_float_step(all_flags[4], 6, oracles.sigmoid)
    for flags in all_flags[0], all_flags[7], all_flags[-1]:
        add_q_lstm(flags)
        add_sequence(flags, time_major=True, hybrid=False)
        add_sequence(flags, time_major=False, hybrid=True)
    add_quantised_lstm()


add_lstms()
