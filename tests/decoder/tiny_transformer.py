"""A transformer with random weights in NumPy, without any cache: the oracle for the stand-ins."""

import numpy as np

VOCABULARY, CONTEXT, LAYERS, HEADS, DEPTH, FEATURES = 300, 48, 2, 2, 8, 5
WIDTH = HEADS * DEPTH

_random = np.random.default_rng(0)
WEIGHTS = {
    "embedding": _random.standard_normal((VOCABULARY, WIDTH), "f4"),
    "position": _random.standard_normal((CONTEXT, WIDTH), "f4"),
    "head": _random.standard_normal((WIDTH, VOCABULARY), "f4") / 4,
    "listen": _random.standard_normal((FEATURES, WIDTH), "f4"),
} | {
    f"w{part}{layer}": _random.standard_normal((WIDTH, WIDTH), "f4") / 4
    for layer in range(LAYERS)
    for part in ("q", "k", "v", "cq", "ck", "cv")
}


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def attend(x, memory, prefix, layer, mask=0):
    def heads(source, part):
        projected = source @ WEIGHTS[f"w{prefix}{part}{layer}"]
        return projected.reshape(-1, HEADS, DEPTH).swapaxes(0, 1)

    scores = heads(x, "q") @ heads(memory, "k").swapaxes(1, 2) / np.sqrt(DEPTH) + mask
    return (softmax(scores) @ heads(memory, "v")).swapaxes(0, 1).reshape(-1, WIDTH)


def encoded(source):
    """For tokens, or for features of [FEATURES, frames]."""
    source = np.asarray(source)
    return WEIGHTS["embedding"][source] if source.ndim == 1 else source.T @ WEIGHTS["listen"]


def logits_of(tokens, source=None):
    count = len(tokens)
    x = WEIGHTS["embedding"][tokens].astype(float) + WEIGHTS["position"][:count]
    for layer in range(LAYERS):
        x = x + attend(x, x, "", layer, np.triu(np.full((count, count), -np.inf), 1))
        if source is not None:
            x = x + attend(x, encoded(source), "c", layer)
    return x @ WEIGHTS["head"]


def greedy(history, count, source=None, change=lambda logits, history: logits):
    tokens = list(history)
    for _ in range(count):
        tokens.append(int(change(logits_of(tokens, source)[-1], tokens).argmax()))
    return tokens[len(history) :]


def some_tokens(count, seed=0):
    return np.random.default_rng([seed, count]).integers(3, VOCABULARY, count).tolist()
