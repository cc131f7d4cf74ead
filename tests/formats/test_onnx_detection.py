"""The layers that follow a detector's network, in the forms that PyTorch exports."""

import numpy as np
import pytest
from onnx_graphs import agree, floats, model, node, refused

import falconet


def steps_of(proto, feed):
    return falconet.Session(proto.SerializeToString(), threads=1).profile(feed, runs=1).steps


def detections(count, classes, seed):
    corners = 4 * floats(1, count, 2, seed=seed)
    boxes = np.concatenate([corners, corners + 1 + abs(floats(1, count, 2, seed=seed + 1))], -1)
    return {"boxes": boxes, "scores": floats(1, classes, count, seed=seed)}


@pytest.mark.parametrize("classes", [1, 3])
def test_suppression_runs_once_although_its_count_ends_a_stage(classes):
    feeds = [detections(count, classes, count) for count in (700, 40, 900, 650)]
    feeds.append(feeds[1] | {"scores": -10 + feeds[1]["scores"]})
    limits = {"most": np.int64([2**62]), "iou": np.float32([0.4]), "least": np.float32([-1])}
    proto = model([node("NonMaxSuppression", "boxes scores most iou least")], feeds[0], **limits)
    agree(proto, *feeds)
    kernels = [step.kernel.split()[0] for step in steps_of(proto, feeds[0])]
    assert (kernels.count("suppression"), kernels.count("non-zero")) == (1, classes > 1)


def test_non_zero_runs_once():
    feeds = [{"x": floats(rows, 70, seed=rows) > 0} for rows in (3, 5, 4)]
    proto = model([node("NonZero", "x")], feeds[0])
    agree(proto, *feeds)
    assert sum(step.kernel.startswith("non-zero") for step in steps_of(proto, feeds[0])) == 1


@pytest.mark.parametrize("op", ["GatherElements", "ScatterElements"])
@pytest.mark.parametrize(
    ("axis", "compact", "expanded", "by_rows"),
    [
        (0, (3, 1, 1), (3, 6, 50), True),
        (1, (5, 2, 1), (5, 2, 50), True),
        (1, (1, 2, 1), (4, 2, 50), True),
        (0, (3, 1, 1), (3, 4, 50), True),
        (1, (5, 2, 1), (5, 2, 49), False),
        (2, (1, 1, 4), (5, 6, 4), False),
    ],
)
def test_expanded_indices_name_whole_rows(op, axis, compact, expanded, by_rows):
    indices = np.arange(np.prod(compact)).reshape(compact) % 4 - 1
    feed = {"x": floats(5, 6, 50), "indices": indices, "updates": floats(*expanded, seed=1)}
    inputs = "x all updates" if op == "ScatterElements" else "x all"
    nodes = [node("Expand", "indices shape", "all"), node(op, inputs, axis=axis)]
    proto = model(nodes, feed, shape=np.int64(expanded))
    agree(proto, feed)
    index_counts = [np.prod(step.shape) for step in steps_of(proto, feed) if step.dtype == "int64"]
    assert (max(index_counts) < np.prod(expanded)) == by_rows
    refused(proto, "index 50 is out of range", feed | {"indices": 0 * indices + 50})


@pytest.mark.parametrize("threads", [1, 2])
def test_a_large_scatter_checks_its_indices(threads):
    feed = {"x": floats(64, 4096), "rows": np.int64([[3], [-64], [3]]), "new": floats(3, 4096)}
    proto = model([node("ScatterND", "x rows new", reduction="add")], feed)
    session = falconet.Session(proto.SerializeToString(), threads=threads)
    with pytest.raises(falconet.Error, match="index 64 is out of range"):
        session.run(feed | {"rows": np.int64([[3], [64], [0]])})
    expected = feed["x"].copy()
    np.add.at(expected, feed["rows"][:, 0], feed["new"])
    np.testing.assert_array_equal(session.run(feed)["y"], expected)


@pytest.mark.parametrize("ratio", [0, 2])
def test_roi_align_is_one_kernel_for_any_number_of_regions(ratio):
    def regions(count):
        corners = abs(5 * floats(count, 2))
        rois = np.concatenate([corners, corners + abs(count * floats(count, 2, seed=1))], 1)
        return {"x": floats(2, 20, 14, 17), "rois": rois, "images": np.arange(count) % 2}

    sizes = {"output_height": 3, "output_width": 2, "sampling_ratio": ratio}
    proto = model([node("RoiAlign", "x rois images", **sizes)], regions(1))
    agree(proto, *map(regions, (5, 9, 0, 14, 1)))
    assert sum(step.kernel.startswith("roi align") for step in steps_of(proto, regions(5))) == 1
