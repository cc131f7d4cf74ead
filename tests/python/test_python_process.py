"""Living in someone else's process: its exit, `dlclose`, and threads that can't start."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("FALCONET_BUILD", ROOT / "build"))
DEMO = ROOT / "examples" / "fashion" / "model.onnx"
needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")


def python(script, prefix=()):
    command = [*prefix, sys.executable, "-c", script, DEMO, BUILD / "lib" / "libfalconet.so"]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=120, check=False, env=environment
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


DAEMON = """
import logging, sys, threading, time, numpy as np, falconet
path, x = sys.argv[1], np.zeros((8, 1, 28, 28), np.float32)
session, trainer = falconet.Session(path), falconet.Trainer(falconet.make_mlp([784, 64, 10]))

class Slow(logging.Handler):
    def createLock(self):
        self.lock = None
    def emit(self, record):
        time.sleep(0.01)
logging.getLogger("falconet").addHandler(Slow())

class SlowArray:
    def __array__(self, *arguments, **options):
        time.sleep(0.01)
        return x

def fall_back():
    builder = falconet.Builder()
    numbers = builder.input("x", "int64", [1, 1])
    builder.output("y", builder.matmul(numbers, numbers))
    falconet.Session(builder.build())

def work():
    while True:
        {call}
        started.set()

class Lingering:
    "Keeps the interpreter exiting for long enough that the threads ask for the GIL."
    def __del__(self, sleep=time.sleep):
        sleep(0.2)

started, sys.lingering = threading.Event(), Lingering()
for _ in range(2):
    threading.Thread(target=work, daemon=True).start()
assert started.wait(60)
"""


@pytest.mark.parametrize(
    "call",
    [
        "session.run([x])",
        "session.run([SlowArray()])",
        "session.profile([x], runs=1)",
        "falconet.Session(path)",
        "trainer.step(x.reshape(8, -1), np.arange(8))",
        "fall_back()",
    ],
)
def test_python_exits_while_daemon_threads_are_in_a_call(call):
    python(DAEMON.format(call=call))


@needs_two_cores
def test_dlclose_after_a_session_on_two_threads():
    python("""
import _ctypes, ctypes as c, os, sys, time
for _ in range(20):
    library = c.CDLL(sys.argv[2])
    model, session = c.c_void_p(), c.c_void_p()
    assert library.falconet_model_open(os.fsencode(sys.argv[1]), None, c.byref(model)) == 0
    assert library.falconet_session_create(model, None, c.byref(session)) == 0
    library.falconet_session_free(session)
    library.falconet_model_free(model)
    _ctypes.dlclose(library._handle)
    # A worker that is asleep wouldn't show at once that its code has gone.
    assert "libfalconet" in open("/proc/self/maps").read()
    time.sleep(0.001)
""")


@needs_two_cores
def test_a_worker_that_cannot_start_means_fewer_threads():
    script = """
import logging, sys, numpy as np, falconet
logging.basicConfig(stream=sys.stdout, format="%(message)s")
x = np.random.default_rng(0).random((64, 1, 28, 28), np.float32)
two, one = (falconet.Session(sys.argv[1], threads=count) for count in (2, 1))
np.testing.assert_equal(two.run([x]), one.run([x]))
falconet.Trainer(falconet.make_mlp([784, 10]), threads=2).step(x.reshape(64, -1), [0] * 64)
print(two.threads)
"""
    # A new thread's stack has the size of the limit, which here exceeds the address space.
    *notices, threads = python(
        script, ["prlimit", f"--stack={8 << 30}", f"--as={4 << 30}"]
    ).splitlines()
    assert threads == "1"
    assert ["1 of 2 will run" in notice for notice in notices] == [True, True]
