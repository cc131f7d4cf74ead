"""Exports detectors with the metadata and settings that the vision library reads.

The YOLOs have random weights, with heads that are scaled to find a few dozen objects.
"""

import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from bench.exporters import run_step
from bench.exporters.vision import (
    DETR,
    calibrate_batch_norms,
    calibration_batch,
    detr,
    import_ultralytics,
)

# A name for each export, with ultralytics' configuration and its options.
FORMS: dict[str, tuple[str, dict[str, Any]]] = {
    "yolo11n_nms": ("yolo11n", {"nms": True}),
    "yolo11n_dynamic": ("yolo11n", {"dynamic": True}),
    "yolo11n_seg": ("yolo11n-seg", {}),
    "yolo11n_pose": ("yolo11n-pose", {}),
    "yolo11n_cls": ("yolo11n-cls", {}),
    "yolo26n": ("yolo26n", {"nms": False}),
    "yolo26n_seg": ("yolo26n-seg", {"nms": False}),
    "yolo26n_pose": ("yolo26n-pose", {"nms": False}),
}
# The logit of ultralytics' default threshold, and how many cells of each level should pass it.
THRESHOLD, PASSING = -1.1, 20


def enliven_head(model: Any) -> None:
    """Standardises what the head's last convolutions give for real photographs."""
    layers = {
        name: module
        for name, module in model.model[-1].named_modules()
        if type(module) is torch.nn.Conv2d and module.bias is not None
    }
    seen: dict[Any, Any] = {}
    with torch.no_grad(), ExitStack() as hooks:
        for layer in layers.values():
            hooks.enter_context(layer.register_forward_hook(lambda it, _, y: seen.update({it: y})))
        model(torch.from_numpy(calibration_batch("yolo11n")))
        for name, layer in layers.items():
            if layer not in seen:
                continue
            deviation, mean = torch.std_mean(seen[layer], dim=(0, 2, 3), keepdim=True)
            layer.weight /= deviation.reshape(-1, 1, 1, 1)
            layer.bias.sub_(mean.ravel()).div_(deviation.ravel())
            if "cv3" in name:
                logits = ((seen[layer] - mean) / deviation).amax(1).ravel()
                layer.bias += THRESHOLD - logits.topk(PASSING * len(seen[layer])).values[-1]
            elif "cv2" in name:
                layer.bias += 4  # Distances to a box's sides must be positive.


def export_yolo(configuration: str, target: Path, **options: Any) -> None:
    yolo = import_ultralytics().YOLO(f"{configuration}.yaml")
    calibrate_batch_norms(yolo.model, "yolo11n", yolo.model)
    enliven_head(yolo.model)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # Ultralytics writes into the working folder.
        shutil.move(yolo.export(format="onnx", **options), target)
        os.chdir(target.parent)


def yolo11n_lively(target: Path) -> None:
    export_yolo("yolo11n", target)


def yolo_forms(target: Path) -> None:
    target.mkdir()
    for name, (configuration, options) in FORMS.items():
        export_yolo(configuration, target / f"{name}.onnx", simplify=False, **options)


def detr_folder(target: Path) -> None:
    """The trained model, for pictures of any size, beside its published settings."""
    from huggingface_hub import hf_hub_download

    target.mkdir()
    axes = {"pixel_values": {2: "height", 3: "width"}}
    detr(target / "model.onnx", input_names=list(axes), dynamic_axes=axes)
    for name in ("config.json", "preprocessor_config.json"):
        shutil.copyfile(hf_hub_download(DETR, name), target / name)


if __name__ == "__main__":
    torch.manual_seed(0)
    run_step(yolo11n_lively, yolo_forms, detr_folder)
