"""Models as TensorFlow's converter writes them from Keras. Needs tensorflow."""

import numpy as np
import pytest
from tflite_graphs import REFERENCE, Peer, agree, floats, gives, run

tf = pytest.importorskip("tensorflow")
keras = pytest.importorskip("keras")
layers = keras.layers

pytestmark = pytest.mark.filterwarnings("ignore")


def convnext(x):
    x = layers.LayerNormalization()(layers.Conv2D(16, 4, strides=4)(x))
    y = layers.LayerNormalization()(layers.DepthwiseConv2D(7, padding="same")(x))
    y = layers.Dense(16)(layers.Dense(64, activation="gelu")(y))
    return layers.Dense(10)(layers.GlobalAveragePooling2D()(x + y))


def efficientnet(x):
    x = layers.Conv2D(8, 3, strides=2, activation="swish")(layers.ZeroPadding2D(1)(x))
    y = layers.Activation("swish")(layers.BatchNormalization()(layers.Conv2D(32, 1)(x)))
    y = layers.DepthwiseConv2D(5, padding="same", activation="hard_swish")(y)
    gate = layers.Conv2D(4, 1, activation="relu")(layers.GlobalAveragePooling2D(keepdims=True)(y))
    y = layers.Conv2D(8, 1)(y * layers.Conv2D(32, 1, activation="sigmoid")(gate))
    return layers.Dense(10)(layers.Flatten()(layers.MaxPooling2D(4)(x + y)))


def unet(x):
    skip = layers.Conv2D(8, 3, padding="same", dilation_rate=2, activation="relu")(x)
    y = layers.SeparableConv2D(16, 3, padding="same")(layers.AveragePooling2D(2)(skip))
    up = [layers.Conv2DTranspose(8, 3, 2, "same")(y), layers.UpSampling2D(2, None, "bilinear")(y)]
    return layers.Conv2D(2, 1)(layers.LeakyReLU()(layers.Concatenate()([skip, *up])))


def attention(x):
    x = layers.Conv1D(16, 3, padding="causal")(x)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 8)(x, x, use_causal_mask=True))
    return layers.Dense(10)(layers.Dense(32, activation="relu")(x))


def recurrent(x, unroll=False):
    x = layers.Bidirectional(layers.LSTM(12, return_sequences=True, unroll=unroll))(x)
    return layers.Dense(10)(layers.GRU(8, unroll=unroll)(x))


def unrolled(x):
    return recurrent(x, unroll=True)


IMAGE, SEQUENCE = (32, 32, 3), (6, 12)
NETWORKS = [(convnext, IMAGE), (efficientnet, IMAGE), (unet, IMAGE), (attention, SEQUENCE)]


def made(network, shape, batch):
    keras.utils.set_random_seed(0)
    x = keras.Input(shape, batch_size=batch)
    return keras.Model(x, network(x))


def converter_for(network, shape, batch):
    return tf.lite.TFLiteConverter.from_keras_model(made(network, shape, batch))


@pytest.mark.parametrize(("network", "shape"), NETWORKS)
def test_float_at_any_batch(network, shape):
    content = converter_for(network, shape, None).convert()
    agree(content, [floats(1, *shape)], [floats(3, *shape)], atol=1e-4)


def test_recurrent_layers_as_loops():
    agree(converter_for(recurrent, SEQUENCE, 2).convert(), [floats(2, *SEQUENCE)])


def volume(x):
    x = layers.MaxPooling3D(2)(layers.Conv3DTranspose(3, 2, 2)(layers.Conv3D(4, 3)(x)))
    return layers.AveragePooling3D((1, 2, 2), padding="same")(x)


def stateful(x):
    return layers.LSTM(5, stateful=True)(x)


@pytest.mark.parametrize(("network", "shape"), [(volume, (5, 6, 7, 2)), (stateful, SEQUENCE)])
def test_custom_pools_and_state_agree_with_keras_itself(network, shape):
    original = made(network, shape, 1)
    converter = tf.lite.TFLiteConverter.from_keras_model(original)
    converter.allow_custom_ops = True
    feeds = [[floats(1, *shape, seed=i)] for i in range(3)]
    gives(converter.convert(), feeds, [[np.asarray(original(x))] for [x] in feeds])


# LiteRT can't run the int16 form that the converter gives a layer normalisation.
@pytest.mark.parametrize(
    ("network", "shape", "wide"),
    [(*network, False) for network in [*NETWORKS, (unrolled, SEQUENCE)]]
    + [(efficientnet, IMAGE, True), (unet, IMAGE, True), (unrolled, SEQUENCE, True)],
)
def test_quantised(network, shape, wide):
    converter, x = converter_for(network, shape, 2), floats(2, *shape)
    [exact] = Peer(converter.convert()).run([x])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([floats(2, *shape, seed=i)] for i in range(4))
    if wide:
        converter.target_spec.supported_ops = [
            tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8,
            tf.lite.OpsSet.TFLITE_BUILTINS,
        ]
    content = converter.convert()
    [theirs] = Peer(content, REFERENCE).run([x])
    # Roundings differ, so the two may be as far apart as quantising takes LiteRT from float.
    for backend in ("reference", "cpu"):
        [ours] = run(content, [x], backend)
        assert np.linalg.norm(ours - theirs) < np.linalg.norm(theirs - exact)
