"""The LiteRT delegate on a GPU."""

import sys

import numpy as np
from gpu_rig import ROOT, each_gpu, then_reference

import falconet

sys.path.append(str(ROOT / "tests" / "formats"))
import tflite_graphs as lite


@each_gpu
def test_the_delegate_gives_the_bits_of_a_session_on_that_gpu(gpu):
    x = lite.fed(lite.floats(4, 256))
    layer = lite.op("FULLY_CONNECTED", [x, lite.floats(16, 256), None], lite.Tensor(shape=(4, 16)))
    content, backends = lite.model(lite.graph(layer)), then_reference(gpu)
    delegate = lite.falconet_delegate(backends=backends, reduce_fp32_to_fp16=True)
    peer = lite.Peer(content, delegates=[delegate])
    [result] = peer.run([x.example])
    for backend, is_same in ((backends, True), ("reference", False)):
        session = falconet.Session(content, backend=backend, precision="fp16")
        assert np.array_equal(result, *session.run([x.example]).values()) == is_same
