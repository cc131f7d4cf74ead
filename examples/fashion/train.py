"""Trains the demo's network on Fashion-MNIST, and writes model.onnx, labels.txt and boot.png.

apt-get install dataset-fashion-mnist
pip install torch onnx onnxscript pillow
python examples/fashion/train.py
"""

import gzip
from pathlib import Path

import numpy as np
import onnx
import torch
from PIL import Image
from torch import nn

DATA = Path("/usr/share/datasets/fashion-mnist")
FOLDER = Path(__file__).parent
LABELS = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot".split(",")
EPOCHS = 3
BATCH = 100


def read_split(name: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Images as `falconet run` gives them to a float input (pixels / 255), and their classes."""

    def read(kind: str, header_bytes: int) -> torch.Tensor:
        contents = gzip.decompress((DATA / f"{name}-{kind}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(contents, np.uint8, offset=header_bytes))

    return read("images-idx3", 16).reshape(-1, 1, 28, 28) / 255, read("labels-idx1", 8).long()


def make_network() -> nn.Module:
    def block(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]

    features = [*block(1, 16, 2), *block(16, 32, 1), nn.MaxPool2d(2), *block(32, 32, 1)]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(32 * 7 * 7, len(LABELS)))


def train(network: nn.Module, images: torch.Tensor, classes: torch.Tensor) -> None:
    optimiser = torch.optim.AdamW(network.parameters())
    steps = EPOCHS * len(images) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, max_lr=0.01, total_steps=steps)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), classes[batch]).backward()
            optimiser.step()
            schedule.step()
    network.eval()


def export(network: nn.Module, example: torch.Tensor) -> None:
    model = torch.onnx.export(
        nn.Sequential(network, nn.Softmax(dim=1)).eval(),
        (example,),
        input_names=["image"],
        output_names=["scores"],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    ).model_proto
    # The exporter's stack traces hold paths of the machine that ran it.
    for node in model.graph.node:
        del node.metadata_props[:]
    onnx.save(model, FOLDER / "model.onnx")


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    network = make_network().to(memory_format=torch.channels_last)
    train(network, *read_split("train"))

    images, classes = read_split("t10k")
    with torch.no_grad():
        guesses = torch.cat([network(batch).argmax(1) for batch in images.split(BATCH)])
    print(f"test accuracy: {(guesses == classes).float().mean():.2%}")

    export(network.to(memory_format=torch.contiguous_format), images[:2])
    (FOLDER / "labels.txt").write_text("\n".join(LABELS) + "\n")
    picture = Image.fromarray((images[0, 0] * 255).round().byte().numpy())
    picture.resize((112, 112), Image.Resampling.NEAREST).save(FOLDER / "boot.png")


if __name__ == "__main__":
    main()
