"""Quantises language models as their users do."""

import json
import runpy
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from bench.exporters import run_step


def int8(source: Path, target: Path) -> None:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    quantize_dynamic(source, target, weight_type=QuantType.QInt8)


def int4(source: Path, target: Path) -> None:
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(onnx.load(source), block_size=32, accuracy_level=4)
    quantiser.process()
    onnx.save(quantiser.model.model, target)


def genai(checkpoint: Path, target: Path) -> None:
    import onnxruntime_genai

    builder = Path(onnxruntime_genai.__file__).parent / "models" / "builder.py"
    sys.path.insert(0, str(builder.parent))
    sys.argv = [str(builder), "-i", str(checkpoint), "-o", str(target), "-c", str(target / "cache")]
    sys.argv += ["-p", "int4", "-e", "cpu", "--extra_options", "hf_token=false"]
    runpy.run_path(str(builder), run_name="__main__")


def gguf_q4_0(checkpoint: Path, target: Path) -> None:
    """A Llama checkpoint for llama.cpp, without its tokeniser.

    The tied embedding has 4 bits like the other matrices, so the file is the size of the builder's.
    """
    import gguf
    from safetensors.torch import load_file

    config = json.loads((checkpoint / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    q4_0 = gguf.GGMLQuantizationType.Q4_0
    for name, tensor in load_file(checkpoint / "model.safetensors").items():
        array, layer = tensor.float().numpy(), name.split(".")[-2]
        if layer in heads:
            # transformers rotates a head's two halves together, and llama.cpp its neighbours.
            halves = array.reshape(heads[layer], 2, -1, array.shape[1])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        renamed = names.get_name(name, try_suffixes=[".weight"])
        if array.ndim == 2:
            writer.add_tensor(renamed, gguf.quantize(array, q4_0), raw_dtype=q4_0)
        else:
            writer.add_tensor(renamed, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def prompt(checkpoint: Path, target: Path) -> None:
    """The token numbers of some pages of Python's language reference."""
    from transformers import AutoTokenizer

    text = " ".join(topics["types"].split())
    np.save(target, AutoTokenizer.from_pretrained(checkpoint)(text, truncation=True)["input_ids"])


if __name__ == "__main__":
    run_step(int8, int4, genai, gguf_q4_0, prompt)
