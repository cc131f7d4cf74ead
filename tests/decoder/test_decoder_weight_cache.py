import shutil

import onnx
from tiny_transformer import greedy

import falconet


def test_the_models_of_a_folder_use_the_weight_cache(export, tmp_path):
    folder = shutil.copytree(export("genai"), tmp_path / "export")
    (path,) = folder.glob("*.onnx")
    proto = onnx.load(path)
    proto.doc_string = " " * 2**22  # Only a large file is worth an entry.
    onnx.save(proto, path)
    for _ in range(2):
        decoder = falconet.Decoder(folder, weight_cache=tmp_path / "cache")
        assert list(decoder.generate([7], max_tokens=5)) == greedy([7], 5)
        assert len(list((tmp_path / "cache").iterdir())) == 1
