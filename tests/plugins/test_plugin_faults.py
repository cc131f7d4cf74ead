"""Plug-ins that are absent, that hand their work back, or that misbehave."""

import numpy as np
import pytest
from plugin_rig import BUILD, DEMO, MOCK, command, images, mock

import falconet


def error_of(backend, **options):
    with pytest.raises(falconet.Error) as caught:
        falconet.Session(DEMO, backend=backend, **options).run(images())
    return caught.value.kind, str(caught.value)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("create", "'mock:fault=create' failed to start: bad firmware (status 6)"),
        ("supports", "failed to examine the conv of 'conv1': the driver is confused (status 99)"),
        ("compile", "failed to compile the partition that starts at 'conv1': its compiler broke"),
        (
            "shape",
            "compiled 'softmax' to a result of float32[2, 11] in 80 bytes, "
            "but the model needs float32[2, 10] in 80 bytes",
        ),
        ("size", "float32[2, 10] in 160 bytes, but"),
        ("type", "the unknown type 77, but"),
        ("no_shape", "no shape, but"),
        ("silent", "rank -1, but"),
        ("run", "...: the plug-in 'mock:fault=run' failed to run: the NPU was reset"),
        ("endless_message", f"failed to run: {'x' * 512} (status 6)"),
    ],
)
def test_a_fault_is_an_error_that_names_the_plugin(fault, message):
    kind, text = error_of(mock(f"fault={fault}"))
    assert kind == "device"
    assert message in text
    assert f"the plug-in 'mock:fault={fault}'" in text


def test_an_absent_device_is_passed_over_only_if_another_backend_is_named(notices):
    line = "mock:fault=absent is unavailable: no NPU here"
    assert error_of(mock("fault=absent")) == ("unsupported", line)
    falconet.Session(DEMO, backend=mock("fault=absent") + ",cpu").run(images())
    assert notices() == [line]


def test_a_partition_that_fails_to_compile_runs_as_if_never_claimed(notices):
    backend = mock("fault=decline")
    found = falconet.Session(DEMO, backend=backend).run(images())["scores"]
    np.testing.assert_array_equal(found, falconet.Session(DEMO).run(images())["scores"])
    assert notices() == [
        "Conv of 'conv1' and 8 more fall back to cpu "
        "(mock:fault=decline: it failed to compile: its SRAM is full)"
    ]
    [plan], [plain] = (falconet.inspect(DEMO, images(), backend=it) for it in (backend, "cpu"))
    assert plan.steps == plain.steps


def test_only_the_failed_partition_moves_and_it_may_move_to_another_plugin():
    first = mock("no=reshape", "fault=decline", "on=max_pool")
    [plan] = falconet.inspect(DEMO, images(), backend=f"{first},{mock()}")
    placed = {step.kernel: step.backend for step in plan.steps}
    assert (placed["conv"], placed["matmul"]) == ("mock", "mock:" + first.split(":")[-1])
    assert falconet.verify(DEMO, images(), backend=f"{first},{mock()}").passed


def test_without_fallback_the_reasons_are_in_the_error():
    kind, text = error_of(mock("fault=decline"), fallback=False)
    assert kind == "unsupported"
    assert "Conv of 'conv1' (mock:fault=decline: it failed to compile: its SRAM is full)" in text
    assert "it was told not to" in error_of(mock("no=max_pool"), fallback=False)[1]


def test_a_failed_run_leaves_the_state_as_it_was():
    builder = falconet.Builder()
    builder.output("next", builder.binary("add", builder.input("count", "float32", [2]), 1))
    backend = mock("fault=second_run")
    session = falconet.Session(builder.build(), backend=backend, state={"count": "next"})
    assert session.run([])["next"].tolist() == [1, 1]
    with pytest.raises(falconet.Error, match="the NPU was reset"):
        session.run([])
    assert session.run([])["next"].tolist() == [2, 2]


def test_a_plugin_can_see_that_the_time_is_up():
    assert error_of(mock("fault=hang"), timeout=0.2)[0] == "cancelled"


def test_an_impossible_time_is_refused():
    with pytest.raises(falconet.Error, match="says that a layer took -1 seconds"):
        falconet.Session(DEMO, backend=mock("fault=time")).profile(images(), runs=1)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("version", "is for version 2 of the interface, but this Falconet has version 1; rebuild"),
        ("null", "is for another version of the interface"),
        ("no_run", "leaves out the function `run`"),
        ("no_name", "needs a `name`"),
        ("cpu", "calls itself 'cpu', which is a built-in backend's name"),
    ],
)
def test_a_bad_table_is_an_error_even_with_another_backend(damage, message):
    printed = command("bench", DEMO, "--backend", f"{MOCK},cpu", status=1, MOCK_TABLE=damage)
    assert f"the plug-in {MOCK} {message}" in printed


def test_a_file_that_is_no_plugin_is_an_error(tmp_path):
    (tmp_path / "text.so").write_text("not a library" * 100)
    for name in ("text.so", "absent.so"):
        kind, text = error_of(f"{tmp_path / name},cpu")
        assert kind == "io"
        assert f"the plug-in {tmp_path / name} can't be loaded" in text
    assert "doesn't export falconet_plugin_entry" in error_of(f"{BUILD}/lib/libfalconet.so")[1]
    assert "libfalconet_backend_npu.so in a folder of FALCONET_PLUGIN_PATH" in error_of("NPU")[1]


def test_a_plugin_is_not_tuned():
    with pytest.raises(falconet.Error, match="only a GPU is tuned"):
        falconet.tune(DEMO, images(), backend=mock())
