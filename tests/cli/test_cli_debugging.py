"""`profile`, `verify`, `inspect` and `run --tensor`."""

import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command_line import ROOT, falconet, npy, refusal, results, save_model, tensor
from onnx import TensorProto, helper, numpy_helper

HOSTILE = '</script><b>"&amp;\\n<!--'
MODELS = ROOT.parent / "shared" / "models"
needs_models = pytest.mark.skipif(not MODELS.exists(), reason="../shared is absent")


def weights(**arrays):
    return [numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()]


def two_products():
    """A large product with a ReLU, a small one that is named HOSTILE, and a softmax."""
    random = np.random.default_rng(0)
    return save_model(
        [
            helper.make_node("MatMul", ["x", "a"], ["wide"], name="large"),
            helper.make_node("Relu", ["wide"], ["positive"], name="relu"),
            helper.make_node("MatMul", ["positive", "b"], [HOSTILE]),
            helper.make_node("Softmax", [HOSTILE], ["y"], name="softmax"),
        ],
        [tensor("x", "f4", [8, 256])],
        [tensor("y", "f4", [8, 4])],
        weights(a=random.normal(size=(256, 512)).astype("f4"), b=np.full((512, 4), 0.01, "f4")),
    )


def report(*arguments, status=0):
    return json.loads(falconet(*arguments, "--json", status=status).stdout)


def test_profile_as_json_and_as_a_trace():
    profile = report("profile", two_products(), "--runs", "5", "--trace", "trace.json")
    large, small, softmax = steps = profile["steps"]
    assert [step["layers"] for step in steps] == [["large", "relu"], [HOSTILE], ["softmax"]]
    assert [step["flops"] for step in steps] == [2 * 8 * 256 * 512, 2 * 8 * 512 * 4, 0]
    assert large["bytes"] == 4 * (8 * 256 + 256 * 512 + 8 * 512)
    assert large["gflops"] == pytest.approx(large["flops"] / large["ms"] / 1e6)
    assert large["share_of_peak"] == pytest.approx(large["gflops"] / large["peak_gflops"])
    assert (softmax["gflops"], small["shape"], profile["runs"]) == (None, [8, 4], 5)
    assert profile["steps_ms"] == pytest.approx(sum(step["ms"] for step in steps))

    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    calls = [event for event in events if event["ph"] == "X"]
    assert [call["name"] for call in calls] == ["large", HOSTILE, "softmax"]
    assert 0 <= calls[0]["ts"] < calls[0]["ts"] + calls[0]["dur"] <= calls[1]["ts"]


def test_profile_table_is_slowest_first():
    lines = falconet("profile", two_products(), "--runs", "5").stdout.splitlines()
    assert lines[0].split()[:4] == ["ms", "share", "calls", "GFLOP/s"]
    times = [float(line.split()[0]) for line in lines[1:4]]
    assert times == sorted(times, reverse=True)
    assert any(line.endswith("large, relu") for line in lines[1:4])


def test_profile_lists_the_slowest_steps_and_adds_up_each_kernel():
    kinds = ["Softmax", "Sin"] * 13
    nodes = [helper.make_node(op, [f"t{i}"], [f"t{i + 1}"]) for i, op in enumerate(kinds)]
    path = save_model(nodes, [tensor("t0", "f4", [64, 256])], [tensor("t26", "f4", [64, 256])])

    def tables(*flags):
        text = falconet("profile", path, "--runs", "3", *flags).stdout
        return [table.splitlines()[1:] for table in text.split("\n\n")[:2]]

    steps, _ = tables()
    assert len(steps) == 21
    assert re.fullmatch(r"and 6 more steps in .* --all-steps lists all", steps[-1])

    steps, kernels = tables("--all-steps")
    assert (len(steps), len(kernels)) == (26, 2)
    for kernel in kernels:
        ms, _, calls, *_, name, _ = kernel.split()
        own = [float(step.split()[0]) for step in steps if f" {name} " in step]
        assert (int(calls), float(ms)) == (len(own), pytest.approx(sum(own), abs=0.01))


@pytest.mark.parametrize("arguments", [("profile", "--html"), ("inspect", "--dot")])
def test_a_report_never_replaces_the_model(arguments):
    model = two_products()
    assert "reads that file" in refusal(arguments[0], model, arguments[1], f"./{model}")


# Clicks the table's headings, and leaves in the page what a reader would then see.
PROBE = """<script>
const column = () => [...document.querySelectorAll("#steps .layers")].map((it) => it.innerText);
const click = (title) => [...document.querySelectorAll("th button")]
  .find((it) => it.textContent === title).click();
const boxes = (selector) => [...document.querySelectorAll(selector)].filter((it) => {
  const [box, frame] = [it, it.ownerSVGElement].map((each) => each.getBoundingClientRect());
  return box.width > 0 && box.left >= frame.left && box.right <= frame.right + 1 &&
         box.top >= frame.top && box.bottom <= frame.bottom;
}).length;
const seen = { bold: document.querySelectorAll("b").length, calls: boxes("#timeline .mark"),
               dots: boxes("#roofline .mark"), roofs: boxes(".roof"), orders: [] };
for (const title of ["#", "#", "Moved", "Layers"]) { click(title); seen.orders.push(column()); }
document.body.dataset.seen = JSON.stringify(seen);
</script>"""


@pytest.mark.integration
def test_page_in_a_browser(tmp_path):
    falconet("profile", two_products(), "--runs", "5", "--html", "page.html")
    page = Path("page.html").read_text()
    assert not re.search(r"https?:|\b(src|href)=", page)
    Path("probe.html").write_text(page.replace("</body>", PROBE + "</body>"))
    # Chromium's sandbox can't start as root, and the rest keeps it off the network.
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom"
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    command = ["chromium", *flags.split(), offline, f"--user-data-dir={tmp_path}/user"]
    dom = subprocess.check_output(
        [*command, (tmp_path / "probe.html").as_uri()], text=True, timeout=120
    )
    seen = json.loads(html.unescape(re.search(r'data-seen="(.*?)"', dom)[1]))
    in_order = ["large\nrelu", HOSTILE, "softmax"]
    by_name = [HOSTILE, "large\nrelu", "softmax"]
    orders = [in_order, in_order[::-1], in_order, by_name]
    assert seen == {"bold": 0, "calls": 3, "dots": 2, "roofs": 1, "orders": orders}


def test_verify_passes_a_sound_model():
    assert falconet("verify", two_products()).stdout.endswith("3 steps on cpu\npassed\n")


def test_verify_blames_only_the_layer_that_makes_nan():
    nodes = [
        helper.make_node("Sqrt", ["x"], ["root"]),
        helper.make_node("MatMul", ["root", "w"], ["y"]),
    ]
    ports = [tensor("x", "f4", [1, 3])], [tensor("y", "f4", [1, 2])]
    model = save_model(nodes, *ports, weights(w=np.ones((3, 2), "f4")))
    assert report("verify", model, "-i", npy(np.float32([[1, 4, 9]])))["findings"] == []
    for first, culprit in [(-1, "root"), (np.nan, "x")]:
        found = report("verify", model, "-i", npy(np.float32([[first, 4, 9]])), status=3)
        assert [(it["kind"], it["layers"]) for it in found["findings"]] == [("nan", [culprit])]
        assert not found["passed"]
    assert falconet("verify", model, "-i", "x.npy", status=3).stdout.endswith("nan in x\n")


def test_verify_finds_overflow_in_a_float16_model():
    square = helper.make_node("Mul", ["x", "x"], ["y"], name="square")
    model = save_model([square], [tensor("x", "f2", [2])], [tensor("y", "f2", [2])])
    [finding] = report("verify", model, "-i", npy(np.float16([3, 300])), status=3)["findings"]
    assert (finding["kind"], finding["layers"]) == ("overflow", ["square"])


@pytest.mark.parametrize(("largest", "kinds"), [(1, []), (255, ["saturated"])])
def test_verify_warns_of_saturation(largest, kinds):
    node = helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["y"])
    ports = [tensor("x", "f4", [100])], [tensor("y", "i1", [100])]
    model = save_model([node], *ports, weights(scale=np.float32(1 / 128), zero=np.int8(0)))
    found = report("verify", model, "-i", npy(np.linspace(0, largest, 100, dtype="f4")))
    assert [finding["kind"] for finding in found["findings"]] == kinds


def test_verify_allows_for_a_sum_that_cancels():
    """The results are rounding and little else, so no share of their own size would do."""
    random = np.random.default_rng(1)
    half = random.normal(size=(300, 16)).astype("f4")
    x = np.tile(random.normal(size=(4, 300)).astype("f4"), 2)
    ports = [tensor("x", "f4", [4, 600])], [tensor("y", "f4", [4, 16])]
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    model = save_model([node], *ports, weights(w=np.vstack([half, -half])))
    [output] = report("verify", model, "-i", npy(x))["outputs"]
    assert output["largest_error"] > output["largest_magnitude"]


@needs_models
@pytest.mark.parametrize(
    "name",
    [
        "mlperf_resnet_float.tflite",
        "mlperf_vww_int8.tflite",
        "silero_vad.onnx",
        "gtcrn_stream.onnx",
    ],
)
def test_verify_passes_trained_models(name):
    case = np.load((MODELS / name).with_suffix(".npz"))
    count = sum(key.startswith("input_") for key in case)
    np.savez("in.npz", *(case[f"input_{i}"] for i in range(count)))
    assert report("verify", MODELS / name, "-i", "in.npz")["steps"]["cpu"] > 5


def test_run_gives_intermediate_tensors():
    model, x = two_products(), np.random.default_rng(2).normal(size=(8, 256)).astype("f4")
    found = results(model, "-i", npy(x), "--tensor", "wide", "relu", "--tensor", "y")
    assert list(found) == ["y", "wide", "relu"]
    assert found["wide"].min() < 0
    np.testing.assert_array_equal(found["relu"], np.maximum(found["wide"], 0))
    message = refusal("run", model, "-i", "x.npy", "--tensor", "positiv")
    assert "nearest names are: 'positive'" in message


@needs_models
def test_a_tflite_tensor_keeps_its_quantisation():
    model = MODELS / "mlperf_kws_int8.tflite"
    layer = report("inspect", model)["stages"][0]["steps"][0]["layers"][0]
    layer, _rest = layer.split(";", 1)
    x = npy(np.load(model.with_suffix(".npz"))["input_0"])
    printed = falconet("run", model, "-i", x, "--tensor", layer).stdout
    assert f"{layer}: int8 [1, 25, 5, 64]\n  dequantised: min 0," in printed


def test_inspect_gives_the_graph_and_the_memory():
    found = report("inspect", two_products())
    [stage] = found["stages"]
    assert [node["operation"] for node in stage["nodes"]] == ["MatMul", "Map", "MatMul", "Softmax"]
    assert stage["values"][stage["nodes"][1]["outputs"][0]]["shape"] == [8, 512]
    assert found["memory"]["weight_bytes"] == 4 * found["parameters"]
    assert found["memory"]["arena_bytes"] == 4 * 8 * (512 + 4)
    assert found["operators"] == {"MatMul": 2, "Relu": 1, "Softmax": 1}

    printed = falconet("inspect", "model.onnx", "--graph").stdout
    assert "planned memory: 520.0 KiB of weights, 16.1 KiB of intermediate tensors" in printed
    assert re.search(r"%2: float32\[8, 512\] = MatMul\(%0, constant .*# cpu: large\n", printed)


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz isn't installed")
def test_graphviz_shows_names_as_they_are():
    falconet("inspect", two_products(), "--dot", "graph.dot")
    drawing = subprocess.check_output(["dot", "-Tsvg", "graph.dot"], text=True)
    assert HOSTILE in map(html.unescape, re.findall(r"<text.*?>(.*?)</text>", drawing))
    assert drawing.count('class="edge"') == 5


def test_inspect_says_why_a_backend_refused():
    nodes = [
        helper.make_node("MatMul", ["x", "x"], ["twice"]),
        helper.make_node("Neg", ["twice"], ["y"]),
    ]
    model = save_model(nodes, [tensor("x", "i8", [2, 2])], [tensor("y", "i8", [2, 2])])
    printed = falconet("inspect", model, "--backend", "cpu").stdout
    assert re.search(r"reference +MatMul +twice +\(not on cpu: it has no kernel for int64", printed)
    assert re.search(r"cpu +Map +y\n", printed)


def test_a_loop_counts_its_calls_and_hides_its_tensors():
    flag = helper.make_tensor_value_info("go", TensorProto.BOOL, [])
    body = helper.make_graph(
        [helper.make_node("Tanh", ["before"], ["after"], name="turn")],
        "body",
        [tensor("i", "i8", []), flag, tensor("before", "f4", [3])],
        [flag, tensor("after", "f4", [3])],
    )
    loop = helper.make_node("Loop", ["n", "", "x"], ["y"], body=body)
    model = save_model(
        [loop], [tensor("n", "i8", []), tensor("x", "f4", [3])], [tensor("y", "f4", [3])]
    )
    inputs = "-i", npy(np.int64(6), "n.npy"), npy(np.ones(3, "f4"))
    [step] = report("profile", model, *inputs, "--runs", "2")["steps"]
    assert (step["layers"], step["calls"], step["bytes"]) == (["turn"], 6, 6 * 24)
    assert report("verify", model, *inputs, "--keep-fp32", "turn")["steps"] == {"cpu": 6}
    assert len(report("inspect", model, *inputs)["stages"]) == 1
    assert "within a branch or a loop" in refusal("run", model, *inputs, "--tensor", "after")


def test_verify_finds_a_rewrite_that_changes_the_result():
    """The file's own arithmetic overflows, and folding the two factors into the weights doesn't."""
    model = save_model(
        [
            helper.make_node("MatMul", ["x", "w"], ["a"], name="dense"),
            helper.make_node("Mul", ["a", "up"], ["b"], name="up"),
            helper.make_node("Div", ["b", "up"], ["c"], name="down"),
            helper.make_node("Softmax", ["c"], ["y"], name="later"),
        ],
        [tensor("x", "f4", [2, 4])],
        [tensor("y", "f4", [2, 4])],
        weights(w=np.eye(4, dtype="f4"), up=np.float32(1e30)),
    )
    np.save("x.npy", np.full((2, 4), 1e10, "f4"))
    (finding,) = report("verify", model, "-i", "x.npy", status=3)["findings"]
    assert (finding["kind"], finding["backend"]) == ("mismatch", "optimiser")
    assert finding["layers"] == ["dense", "up", "down"]
    strict = report("verify", model, "-i", "x.npy", "--no-fast-math", status=3)["findings"]
    assert [(it["kind"], it["layers"]) for it in strict] == [("nan", ["later"])]
