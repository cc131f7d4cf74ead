"""Models as PyTorch's two exporters write them. Needs torch, torchvision and onnxscript."""

import pytest
from onnx_graphs import assert_same, floats, peer

import falconet

torch = pytest.importorskip("torch")
models = pytest.importorskip("torchvision.models")
pytest.importorskip("onnxscript")


def convnext():
    """ConvNeXt-T with fewer blocks, and a layer scale that lets them count."""
    stages = [(96, 192, 1), (192, 384, 1), (384, 768, 2), (768, None, 1)]
    return models.ConvNeXt([models.convnext.CNBlockConfig(*s) for s in stages], layer_scale=0.5)


def swin():
    """Swin-T with fewer blocks. Each stage has a plain and a shifted one."""
    return models.SwinTransformer([4, 4], 96, [2, 2, 2], [3, 6, 12], [7, 7])


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = torch.nn.LSTM(24, 48, num_layers=2, bidirectional=True, batch_first=True)
        self.head = torch.nn.Linear(96, 10)

    def forward(self, x):
        steps, (_, cell) = self.lstm(x)
        return self.head(steps).log_softmax(-1), cell


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize(
    ("make", "shape"), [(convnext, (3, 96, 96)), (swin, (3, 128, 128)), (Tagger, (17, 24))]
)
def test_agrees_with_onnx_runtime_at_any_batch(make, shape, dynamo, tmp_path):
    torch.manual_seed(0)
    path = tmp_path / "model.onnx"
    batch = (
        {"dynamic_shapes": [{0: torch.export.Dim("batch")}]}
        if dynamo
        else {"dynamic_axes": {"x": {0: "batch"}}}
    )
    example = (torch.zeros(2, *shape),)
    torch.onnx.export(make().eval(), example, path, input_names=["x"], dynamo=dynamo, **batch)
    ours, theirs = falconet.Session(path), peer(path)
    for size in (1, 3):
        feed = {"x": floats(size, *shape)}
        assert_same(ours.run(feed).values(), theirs.run(None, feed), atol=1e-4)
