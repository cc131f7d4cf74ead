"""Naming a plug-in, and the commands and calls that examine one."""

import json
import re

import pytest
from plugin_rig import DEMO, MOCK, ROOT, command, images, mock

import falconet

SHAPE = "--shape", "image=1x1x28x28"


def backends_of(backend, **options):
    report = json.loads(command("verify", DEMO, *SHAPE, "--json", "--backend", backend, **options))
    return set(report["steps"])


def test_a_plugin_is_found_by_name_or_by_path(tmp_path):
    folders = f"{tmp_path}::{MOCK.parent}"
    assert backends_of("Mock:Key=/A", FALCONET_PLUGIN_PATH=folders) == {"mock:Key=/A"}
    assert backends_of("mock cpu", LD_LIBRARY_PATH=MOCK.parent) == {"mock"}
    (tmp_path / "My NPU").mkdir()
    (tmp_path / "My NPU" / "Npu.so").symlink_to(MOCK)
    assert backends_of(f"{tmp_path}/My NPU/Npu.so , CPU") == {"mock"}
    assert backends_of("Npu.so", cwd=tmp_path / "My NPU") == {"mock"}


def test_devices_lists_installed_plugins_and_says_why_one_is_unavailable():
    listing = command("devices", FALCONET_PLUGIN_PATH=MOCK.parent)
    assert re.search(r"^mock +plug-in: every layer, for tests$", listing, re.M)
    listing = command("devices", FALCONET_PLUGIN_PATH=MOCK.parent, MOCK_TABLE="version")
    assert re.search(r"^mock +unavailable: .* is for version 2", listing, re.M)


def test_inspect_shows_the_placement_and_the_plugins_reasons():
    printed = command("inspect", DEMO, *SHAPE, "--backend", mock("no=max_pool"), "--graph")
    assert re.search(r"mock:no=max_pool +conv +conv1\n", printed)
    assert re.search(r"cpu +Pool +pool +\(not on mock:no=max_pool: it was told not to\)", printed)


def test_a_profile_has_the_times_that_the_plugin_reports():
    profile = falconet.Session(DEMO, backend=mock()).profile(images(1), runs=1)
    transfers, *layers = profile.steps
    assert transfers.kernel == "transfers and waiting for mock"
    assert [step.seconds * 1e6 for step in layers] == pytest.approx(range(1, 11), abs=0.002)
    first = layers[0]
    assert (first.backend, first.kernel, list(first.layers)) == ("mock", "conv", ["conv1"])
    assert first.flops == 2 * 14 * 14 * 16 * 9


def test_verify_blames_the_layer_that_the_plugin_gets_wrong():
    verification = falconet.verify(DEMO, images(), backend=mock("wrong=max_pool"))
    assert [(it.kind, list(it.layers), it.kernel) for it in verification.findings] == [
        ("mismatch", ["pool"], "max_pool")
    ]


def table_of(printed):
    rows = re.findall(r"^(.{24})((?: +(?:ok|-|FAILED)){5})$", printed, re.M)
    return {name.strip(): cells.split() for name, cells in rows}


def test_check_plugin_passes_a_whole_plugin_and_has_a_case_for_every_kind():
    table = table_of(command("check-plugin", mock()))
    # The mock lacks float16, which is the second column.
    assert {name for name, cells in table.items() if {cells[0], *cells[2:]} != {"ok"}} == set()
    header = (ROOT / "include" / "falconet" / "plugin.h").read_text()
    kinds = {kind.lower() for kind in re.findall(r"FALCONET_LAYER_(\w+)", header)}
    # A case is named for its kind. If that kind is computed wrongly, the case must fail.
    printed = command("check-plugin", mock(*(f"wrong={kind}" for kind in kinds)), status=3)
    failed = set(re.findall(r"^(\w+).* in float32: mock\S*: \1: ", printed, re.M))
    assert failed == kinds - {"reshape"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["only=tanh", "wrong=tanh"], r"^tanh in int8: mock\S*: tanh: \d+ of the 756 elements"),
        (["only=tanh", "fault=stale"], r"^tanh in float32: in a second run, element \d+ of 'y'"),
        (["only=tanh", "fault=shape"], r"^tanh in uint8: the plug-in .* but the model needs"),
        (
            ["only=max_pool", "only=matmul", "only=reshape", "wrong=reshape"],
            r"^a classifier in float32: .* when they run as one step",
        ),
        (["only=nothing"], r"^0 passed, 0 failed, \d+ not claimed"),
    ],
)
def test_check_plugin_fails_a_faulty_plugin(options, message):
    printed = command("check-plugin", mock(*options), status=3)
    assert re.search(message, printed, re.M)


def test_check_plugin_needs_a_plugin_that_starts():
    assert "no NPU here" in command("check-plugin", mock("fault=absent"), status=1)
