"""TFLite's AudioSpectrogram and Mfcc against LiteRT."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from tflite_graphs import Tensor, agree, check, fed, floats, graph, model, op, refused


def spectrogram(x, size, stride, squared=True):
    options = {"window_size": size, "stride": stride, "magnitude_squared": squared}
    return op("AudioSpectrogram", [x], Tensor(), custom=bytes(flexbuffers.Dumps(options)))


def mfcc(x, rate, lower=20.0, upper=4000.0, bands=40, count=13):
    options = {
        "lower_frequency_limit": lower,
        "upper_frequency_limit": upper,
        "filterbank_channel_count": bands,
        "dct_coefficient_count": count,
    }
    return op("Mfcc", [x, rate], Tensor(), custom=bytes(flexbuffers.Dumps(options)))


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize(
    ("samples", "channels", "size", "stride"),
    [
        (400, 1, 100, 40),
        (301, 3, 64, 7),
        (90, 2, 5, 17),
        (9, 1, 2, 1),
        (33, 2, 33, 4),
        (5, 2, 8, 1),
    ],
)
def test_spectrogram(samples, channels, size, stride, squared):
    check(spectrogram(fed(floats(samples, channels)), size, stride, squared), atol=1e-4)


@pytest.mark.parametrize(
    ("bins", "rate", "options"),
    [
        (257, 16000, {}),
        (129, 8000, {"lower": 0, "count": 40}),
        (513, 44100, {"lower": 125.9, "upper": 7600.5, "bands": 23, "count": 1}),
        (17, 16000, {}),  # Most bands have no bin.
        (3, 16000, {"upper": 3000}),  # None has.
    ],
)
def test_mfcc(bins, rate, options):
    power = floats(2, 3, bins) ** 2
    power[1, 1] = 0
    check(mfcc(fed(power), [rate], **options), atol=2e-4)


def test_a_speech_front_end_takes_its_length_and_sample_rate_at_run_time():
    first = spectrogram(fed(floats(1600, 1), shapeSignature=[-1, 1]), 480, 160)
    content = model(graph(first, mfcc(first.outputs[0], fed([16000]))))
    feeds = [[floats(n, 1), np.int32([rate])] for n, rate in [(1600, 16000), (999, 22050)]]
    agree(content, *feeds, atol=2e-4)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (spectrogram(fed(floats(9, 1)), 1, 1), "window_size is 1"),
        (spectrogram(fed(floats(9, 1)), 4, 0), "stride 0"),
        (spectrogram(fed(floats(9)), 4, 1), "rank 2"),
        (mfcc(fed(floats(1, 1, 9)), [0]), "positive sample rate"),
        (mfcc(fed(floats(1, 1, 1)), [8000]), "at least 2 bins"),
        (mfcc(fed(floats(1, 1, 9)), [4000]), "above half the sample rate"),
        (mfcc(fed(floats(1, 1, 9)), [8000], lower=5000), "must rise"),
        (mfcc(fed(floats(1, 1, 9)), [8000], count=41), "dct_coefficient_count is 41"),
    ],
)
def test_bad_options_are_named(layer, message):
    refused(model(graph(layer)), message, [layer.inputs[0].example])
