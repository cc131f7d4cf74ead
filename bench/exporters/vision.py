"""Exports vision models as their users do: with trained weights where those can be had."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps

from bench.exporters import run_step
from bench.photos import PORTRAIT, PREPROCESSING, sample_input

DETR = "facebook/detr-resnet-50"


def import_ultralytics() -> Any:
    """With its usage reports and its installing of packages turned off."""
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    os.environ["YOLO_CONFIG_DIR"] = tempfile.gettempdir()
    import ultralytics

    ultralytics.settings.update(sync=False)
    return ultralytics


def calibration_batch(name: str) -> NDArray[np.float32]:
    paths = [PORTRAIT, *sorted(import_ultralytics().ASSETS.glob("*.jpg"))]
    photos = [ImageOps.mirror(Image.open(path)) for path in paths]
    return np.concatenate([PREPROCESSING[name](photo) for photo in photos])


def calibrate_batch_norms(model: Any, name: str, forward: Callable[[Any], object]) -> None:
    """Gives random weights the statistics of real photographs, without which activations vanish.

    With no offset, each normalised layer of a random network magnifies rounding errors, as those
    of a trained network don't. Offsets that keep most units active prevent that.
    """
    model.eval()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.4, 0.8)
            torch.nn.init.uniform_(module.bias, 0.5, 1.5)
            module.reset_running_stats()
            module.momentum = None
            module.train()
    with torch.no_grad():
        forward(torch.from_numpy(calibration_batch(name)))
    model.eval()


def export(model: Any, name: str, target: Path, **options: Any) -> None:
    inputs = (torch.from_numpy(sample_input(name)),)
    with torch.no_grad():
        torch.onnx.export(model.eval(), inputs, target, external_data=False, **options)


def export_timm(checkpoint: str, name: str, target: Path) -> None:
    import timm

    export(timm.create_model(checkpoint, pretrained=True), name, target)


def efficientnet_b0(target: Path) -> None:
    export_timm("efficientnet_b0.ra_in1k", "efficientnet_b0", target)


def resnet18(target: Path) -> None:
    export_timm("resnet18.a1_in1k", "resnet18_qdq", target)


def convnext_t(target: Path) -> None:
    export_timm("convnext_tiny.fb_in1k", "convnext_t", target)


def segformer_b0(target: Path) -> None:
    """The configuration's defaults are those of B0, and ADE20K has 150 classes."""
    from transformers import SegformerConfig, SegformerForSemanticSegmentation

    model = SegformerForSemanticSegmentation(SegformerConfig(num_labels=150))
    calibrate_batch_norms(model, "segformer_b0", model)
    export(model, "segformer_b0", target, dynamo=False, output_names=["logits"])


def detr(target: Path, **options: Any) -> None:
    from transformers import DetrForObjectDetection

    class Detections(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.detr = DetrForObjectDetection.from_pretrained(DETR, use_pretrained_backbone=False)

        def forward(self, pixel_values: Any) -> Any:
            outputs = self.detr(pixel_values)
            return outputs.logits, outputs.pred_boxes

    outputs = ["logits", "pred_boxes"]
    export(Detections(), "detr", target, dynamo=False, output_names=outputs, **options)


def random_detector(constructor: str, name: str) -> Any:
    import torchvision

    model = torchvision.models.get_model(constructor, weights=None, weights_backbone=None)
    calibrate_batch_norms(model, name, model)
    return model


def export_detector(model: Any, name: str, target: Path) -> None:
    """torchvision's detectors export only by tracing."""
    outputs = list(model(torch.from_numpy(sample_input(name)))[0])
    export(model, name, target, dynamo=False, input_names=["images"], output_names=outputs)


def ssdlite(target: Path) -> None:
    export_detector(random_detector("ssdlite320_mobilenet_v3_large", "ssdlite"), "ssdlite", target)


def faster_rcnn(target: Path) -> None:
    """Random weights score every class alike, and below the threshold, so nothing would be found.

    With standardised logits and a likely background, a few hundred boxes reach suppression.
    """
    model = random_detector("fasterrcnn_mobilenet_v3_large_fpn", "faster_rcnn")
    classifier, seen = model.roi_heads.box_predictor.cls_score, []
    with torch.no_grad(), classifier.register_forward_hook(lambda *call: seen.append(call[-1])):
        model(torch.from_numpy(calibration_batch("faster_rcnn")))
        deviation, mean = torch.std_mean(seen[0], dim=0)
        classifier.weight /= deviation[:, None]
        classifier.bias.sub_(mean).div_(deviation)
        classifier.bias[0] += 5
    export_detector(model, "faster_rcnn", target)


def yolo11n(target: Path) -> None:
    yolo = import_ultralytics().YOLO("yolo11n.yaml")
    calibrate_batch_norms(yolo.model, "yolo11n", yolo.model)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # Ultralytics writes into the working folder.
        shutil.move(yolo.export(format="onnx"), target)


def quantise(source: Path, name: str, target: Path) -> None:
    """As ONNX Runtime's guide advises: preprocessed, in QDQ form, and with a scale per channel."""
    import onnx
    from onnxruntime.quantization import CalibrationDataReader, quant_pre_process, quantize_static

    input_name = onnx.load(source).graph.input[0].name
    feeds = ({input_name: photo[np.newaxis]} for photo in calibration_batch(name))

    class Reader(CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, NDArray[np.float32]] | None:
            return next(feeds, None)

    with tempfile.TemporaryDirectory() as folder:
        prepared = Path(folder) / "prepared.onnx"
        quant_pre_process(source, prepared, skip_symbolic_shape=True)
        quantize_static(prepared, target, Reader(), per_channel=True)


def yolo11n_qdq(source: Path, target: Path) -> None:
    quantise(source, "yolo11n_qdq", target)


def resnet18_qdq(target: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "resnet18.onnx"
        export_timm("resnet18.a1_in1k", "resnet18_qdq", source)
        quantise(source, "resnet18_qdq", target)


if __name__ == "__main__":
    torch.manual_seed(0)
    classifiers = efficientnet_b0, convnext_t, resnet18, resnet18_qdq
    run_step(*classifiers, segformer_b0, detr, ssdlite, faster_rcnn, yolo11n, yolo11n_qdq)
