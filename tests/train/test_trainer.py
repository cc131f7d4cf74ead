"""The Trainer's arithmetic, beside the same written in NumPy, and its checkpoints."""

import pickle

import numpy as np
import pytest

import falconet

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((12, 6), np.float32)
LABELS = RANDOM.integers(0, 3, 12)
W = RANDOM.standard_normal((3, 6), np.float32)


def linear(ending=None):
    """Its one parameter is W."""
    net = falconet.Builder()
    y = net.fully_connected(net.input("x", np.float32, (-1, 6)), W)
    endings = {None: lambda: y, "softmax": lambda: net.softmax(y, beta=2)}
    net.output("y", endings.get(ending, lambda: net.activation(ending, y))())
    return net.build()


def softmax(z):
    powers = np.exp(z - z.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def gradient(w, x, labels):
    return (softmax(x @ w.T) - np.eye(3)[labels]).T @ x / len(x)


def values(trainer):
    return [trainer.parameter(info.name) for info in trainer.parameters]


def assert_same_bits(a, b):
    assert [v.tobytes() for v in values(a)] == [v.tobytes() for v in values(b)]


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_sgd_with_momentum_decay_and_clipping(backend):
    options = {"learning_rate": 0.5, "weight_decay": 0.01, "clip_norm": 0.7}
    trainer = falconet.Trainer(linear(), backend=backend, fallback=False, **options)
    w, v, clipped = W.astype(float), 0, set()
    for _ in range(8):
        metrics = trainer.step(X, LABELS)
        p = softmax(X @ w.T)
        assert metrics.loss == pytest.approx(-np.log(p[range(12), LABELS]).mean(), rel=1e-4)
        assert metrics.accuracy == pytest.approx((p.argmax(1) == LABELS).mean())
        g = gradient(w, X, LABELS)
        clipped.add(bool(np.linalg.norm(g) > 0.7))
        v = 0.9 * v - 0.5 * (g * min(1, 0.7 / np.linalg.norm(g)) + 0.01 * w)
        w = w + v
    assert clipped == {True, False}
    np.testing.assert_allclose(values(trainer)[0], w, atol=1e-5)


def test_adamw_with_a_schedule():
    schedule = {"schedule": "cosine", "warmup_steps": 2, "total_steps": 5}
    trainer = falconet.Trainer(
        linear(), optimiser="AdamW", learning_rate=0.1, weight_decay=0.2, **schedule
    )
    w, m, v = W.astype(float), 0, 0
    for t, rate in enumerate([0.05, 0.1, 0.1, 0.075, 0.025, 0, 0], 1):
        assert trainer.learning_rate == pytest.approx(rate)
        trainer.step(X, LABELS)
        g = gradient(w, X, LABELS)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        w = w * (1 - rate * 0.2) - rate * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    np.testing.assert_allclose(values(trainer)[0], w, atol=1e-5)


def test_accumulated_batches_of_any_sizes_equal_one():
    whole, parts = falconet.Trainer(linear()), falconet.Trainer(linear(), accumulate=3)
    weights = np.linspace(0, 2, 12)
    for _ in range(2):
        whole.step(X, LABELS, weights)
        for rows in (slice(0, 5), slice(5, 11), slice(11, 12)):
            parts.step(X[rows], LABELS[rows], weights[rows])
    np.testing.assert_allclose(values(parts)[0], values(whole)[0], atol=1e-6)
    assert np.abs(values(whole)[0] - W).max() > 1e-3


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


SHARES = RANDOM.random(12)
SOFT = softmax(RANDOM.standard_normal((12, 3)))


@pytest.mark.parametrize(
    ("loss", "ending", "definition"),
    [
        ("cross_entropy", None, lambda z: -(SOFT * np.log(softmax(z))).sum(1)),
        ("cross_entropy", "softmax", lambda z: -(SOFT * np.log(softmax(2 * z))).sum(1)),
        ("binary_cross_entropy", None, lambda z: (np.logaddexp(0, z) - z * SOFT).mean(1)),
        ("binary_cross_entropy", "sigmoid", lambda z: (np.logaddexp(0, z) - z * SOFT).mean(1)),
        ("mse", "sigmoid", lambda z: ((sigmoid(z) - SOFT) ** 2).mean(1)),
    ],
)
def test_weighted_losses_and_their_gradients(loss, ending, definition):
    def mean(w):
        return np.average(definition(X @ w.T), weights=SHARES)

    trainer = falconet.Trainer(linear(ending), loss=loss, learning_rate=1, momentum=0)
    assert trainer.evaluate(X, SOFT, SHARES).loss == pytest.approx(mean(W), rel=1e-5)
    assert (trainer.step(X, SOFT, SHARES).accuracy is None) == (loss == "mse")
    nudges = 1e-6 * np.eye(W.size).reshape(-1, *W.shape)
    slopes = [(mean(W + nudge) - mean(W - nudge)) / 2e-6 for nudge in nudges]
    np.testing.assert_allclose((W - values(trainer)[0]).ravel(), slopes, atol=1e-5)


@pytest.mark.parametrize(
    ("loss", "ending"), [("cross_entropy", "softmax"), ("binary_cross_entropy", "sigmoid")]
)
def test_a_model_that_is_sure_and_wrong_still_learns(loss, ending):
    trainer = falconet.Trainer(linear(ending), loss=loss, learning_rate=1e-4)
    first, second = (trainer.step(1000 * X, np.eye(3)[LABELS]).loss for _ in range(2))
    assert 100 < second < first


def test_an_mlp_follows_its_seed():
    model = falconet.make_mlp([400, 300, 4], seed=1, sample=(20, 20))
    trainer = falconet.Trainer(model)
    names = [info.name for info in trainer.parameters]
    assert names == ["dense1.weight", "dense1.bias", "dense2.weight", "dense2.bias"]
    assert trainer.parameter("dense1.weight").std() == pytest.approx((2 / 400) ** 0.5, rel=0.01)
    assert (trainer.inputs[0].shape, trainer.output.shape) == ((-1, 20, 20), (-1, 4))
    assert_same_bits(trainer, falconet.Trainer(pickle.loads(pickle.dumps(model))))
    other = falconet.Trainer(falconet.make_mlp([400, 300, 4], seed=2))
    assert not np.array_equal(values(other)[0], values(trainer)[0])


def mlp_trainer(seed=0, **options):
    return falconet.Trainer(falconet.make_mlp([6, 40, 3], seed), **options)


@pytest.mark.parametrize("optimiser", ["sgd", "adamw"])
def test_a_resumed_run_gives_the_same_bits(optimiser, tmp_path):
    options = {"optimiser": optimiser, "accumulate": 2, "schedule": "linear", "total_steps": 9}
    unbroken, resumed = mlp_trainer(**options), mlp_trainer(**options)
    for step in range(8):
        if step == 3:
            unbroken.save(tmp_path / "run", b"\0place")
            assert resumed.load(tmp_path / "run") == b"\0place"
        metrics = unbroken.step(X[step:], LABELS[step:])
        assert step < 3 or resumed.step(X[step:], LABELS[step:]) == metrics
    assert resumed.steps == 8
    assert_same_bits(unbroken, resumed)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_a_checkpoint_that_does_not_suit_changes_nothing(tmp_path):
    path = tmp_path / "run"
    trainer = mlp_trainer(train="dense2*")
    trainer.step(X, LABELS)
    trainer.save(path)
    good = path.read_bytes()
    middle = len(good) // 2
    for contents, options, message in [
        (b"", {}, "isn't a Falconet checkpoint"),
        (good[:12], {}, "cut short"),
        (good[:middle], {}, "damaged or cut short"),
        (good[:middle] + bytes([good[middle] ^ 1]) + good[middle + 1 :], {}, "damaged"),
        (good.replace(b'"version":"2"', b'"version":"3"'), {}, "format version 3"),
        (good, {"optimiser": "adamw"}, "holds 4 tensors"),
        (good, {"train": "dense1*"}, "holds 'dense2.bias'.*has 'dense1.weight'"),
        (good, {"seed": 1}, "other frozen weights"),
    ]:
        path.write_bytes(contents)
        loader, untouched = (mlp_trainer(**{"train": "dense2*"} | options) for _ in range(2))
        with pytest.raises(falconet.Error, match=message):
            loader.load(path)
        assert loader.steps == 0
        assert_same_bits(loader, untouched)
    for target in (tmp_path / "missing" / "run", tmp_path):
        with pytest.raises(falconet.Error, match="can't write"):
            trainer.save(target)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_step_that_is_not_finite_is_undone(accumulate):
    trainer, spared = mlp_trainer(accumulate=accumulate), mlp_trainer(accumulate=accumulate)
    for _ in range(4):
        with pytest.raises(falconet.Error, match="NaN"):
            trainer.step(np.where(X > 1, np.float32("nan"), X), LABELS)
        assert trainer.step(X, LABELS) == spared.step(X, LABELS)
    assert_same_bits(trainer, spared)


def test_an_infinite_gradient_of_a_finite_loss_is_undone():
    net = falconet.Builder()
    y = net.fully_connected(net.input("x", np.float32, (-1, 6)), np.zeros_like(W))
    net.output("y", net.unary("sqrt", y))
    trainer = falconet.Trainer(net.build(), loss="mse")
    with pytest.raises(falconet.Error, match="a gradient is NaN or infinite"):
        trainer.step(X, SOFT)
    assert not values(trainer)[0].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "hinge"}, "cross_entropy, binary_cross_entropy, mse"),
        ({"loss": "binary_cross_entropy"}, "ends in a softmax"),
        ({"optimiser": "adam"}, "sgd, adamw"),
        ({"learning_rate": float("nan")}, "learning_rate"),
        ({"momentum": 1}, "momentum"),
        ({"accumulate": 0}, "accumulate"),
        ({"schedule": "cosine"}, "total_steps"),
        ({"classes": -1}, "classes"),
        ({"train": "dense"}, "matches none.*'dense2.bias'"),
        ({"freeze": "*"}, "nothing is left to train"),
        ({"output": "logits"}, "no output named"),
        ({"threads": -1}, "threads"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(falconet.Error, match=message):
        mlp_trainer(**options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, LABELS + 1), "is 3, but the model has 3 classes"),
        ((X, LABELS[:5]), r"the targets have the shape \[5\]"),
        ((X, LABELS * 1.0), "labels must be integers"),
        ((X, SOFT + 1), "between 0 and 1"),
        ((X, ["cat"] * 12), "array of numbers"),
        ((X[:0], LABELS[:0]), "can't be empty"),
        ((X[:, :5], LABELS), r"needs \[\?, 6\]"),
        ((X, LABELS, -SHARES), "not negative"),
        ((X, LABELS, SHARES[:3]), r"float32\[12\]"),
    ],
)
def test_bad_batches_are_named(arguments, message):
    with pytest.raises(falconet.Error, match=message):
        mlp_trainer().step(*arguments)
