"""Trains the demo's network on Fashion-MNIST, and writes model.onnx, labels.txt and boot.png.

apt-get install dataset-fashion-mnist
pip install . pillow
python examples/fashion/train.py
"""

import gzip
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import falconet

DATA = Path("/usr/share/datasets/fashion-mnist")
FOLDER = Path(__file__).parent
LABELS = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot".split(",")
EPOCHS = 10
BATCH = 100


def read_split(name: str) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    """Images as `falconet run` gives them to a float input (pixels / 255), and their classes."""

    def read(kind: str, header_bytes: int) -> NDArray[np.uint8]:
        contents = gzip.decompress((DATA / f"{name}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(contents, np.uint8, offset=header_bytes)

    pixels = read("images-idx3", 16).reshape(-1, 1, 28, 28)
    return np.divide(pixels, 255, dtype=np.float32), read("labels-idx1", 8)


def make_network(rng: np.random.Generator) -> falconet.Model:
    builder = falconet.Builder()

    def weights_and_bias(outputs: int, *inputs: int) -> list[NDArray[np.float32]]:
        weights = rng.normal(0, np.sqrt(2 / np.prod(inputs)), (outputs, *inputs))
        return [weights.astype(np.float32), np.zeros(outputs, np.float32)]

    def block(
        name: str, x: falconet.Symbol, inputs: int, outputs: int, stride: int
    ) -> falconet.Symbol:
        weights, bias = weights_and_bias(outputs, 3, 3, inputs)
        x = builder.conv(x, weights, bias, strides=stride, padding=1, name=name)
        return builder.activation("relu", x, name=f"{name}_relu")

    x = builder.permute(builder.input("image", "float32", [-1, 1, 28, 28]), [0, 2, 3, 1])
    x = block("conv2", block("conv1", x, 1, 16, 2), 16, 32, 1)
    x = block("conv3", builder.pool("max", x, 2, name="pool"), 32, 32, 1)
    x = builder.reshape(x, [-1, 7 * 7 * 32], name="flatten")
    weights, bias = weights_and_bias(len(LABELS), 7 * 7 * 32)
    x = builder.fully_connected(x, weights, bias, name="dense")
    builder.output("scores", builder.softmax(x, name="softmax"))
    return builder.build()


def main() -> None:
    rng = np.random.default_rng(0)
    images, classes = read_split("train")
    test_images, test_classes = read_split("t10k")
    steps = EPOCHS * len(images) // BATCH
    trainer = falconet.Trainer(
        make_network(rng),
        optimiser="adamw",
        learning_rate=0.005,
        weight_decay=0.1,
        schedule="cosine",
        warmup_steps=steps // 10,
        total_steps=steps,
    )
    for epoch in range(1, EPOCHS + 1):
        for batch in rng.permutation(len(images)).reshape(-1, BATCH):
            trainer.step(images[batch], classes[batch])
        guesses = [trainer.predict(part).argmax(1) for part in np.split(test_images, 100)]
        print(f"epoch {epoch}: test accuracy {np.mean(np.ravel(guesses) == test_classes):.2%}")

    names = "\n".join(LABELS)
    trainer.export_onnx(FOLDER / "model.onnx", {"labels": names, "mean": "0", "std": "255"})
    (FOLDER / "labels.txt").write_text(names + "\n")
    picture = Image.fromarray((test_images[0, 0] * 255).round().astype(np.uint8))
    picture.resize((112, 112), Image.Resampling.NEAREST).save(FOLDER / "boot.png")


if __name__ == "__main__":
    main()
