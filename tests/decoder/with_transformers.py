"""What `transformers` and PyTorch give. It runs in the exporter's environment, and prints JSON.

python with_transformers.py FUNCTION ARGUMENT...
"""

import contextlib
import json
import sys
import wave

import numpy as np
import torch
import transformers

COUNT = 24


def text(repository, prompt):
    is_seq2seq = transformers.AutoConfig.from_pretrained(repository).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if is_seq2seq else transformers.AutoModelForCausalLM
    model = kind.from_pretrained(repository, dtype=torch.float32)
    tokeniser = transformers.AutoTokenizer.from_pretrained(repository)
    if tokeniser.chat_template:
        messages = [{"role": "user", "content": prompt}]
        ids = tokeniser.apply_chat_template(messages, add_generation_prompt=True)
    else:
        ids = tokeniser.encode(prompt)
    [history] = model.generate(torch.tensor([ids]), max_new_tokens=COUNT, do_sample=False).tolist()
    tokens = history[1 if is_seq2seq else len(ids) :]
    return {"prompt": ids, "tokens": tokens, "text": tokeniser.decode(tokens, True)}


def speech(repository, recording, features_path):
    with wave.open(recording) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15
    extractor = transformers.AutoFeatureExtractor.from_pretrained(repository)
    features = extractor(samples, sampling_rate=16000, return_tensors="pt").input_features
    np.save(features_path, features.numpy())
    model = transformers.WhisperForConditionalGeneration.from_pretrained(repository)
    result = model.generate(features, do_sample=False, return_dict_in_generate=True)
    return {"history": result.sequences[0].tolist()}


class GrowingCache(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, past_key_values):
        cache = transformers.DynamicCache.from_legacy_cache(past_key_values)
        logits = self.model(input_ids, attention_mask, position_ids, cache).logits
        return logits, cache.to_legacy_cache()


class FixedCache(GrowingCache):
    def forward(self, input_ids, attention_mask, position_ids, past_key_values):
        present = []

        class Cache:
            @staticmethod
            def update(keys, values, layer, _):
                pairs = zip(past_key_values[layer], (keys, values), strict=True)
                present.append(tuple(scatter(*pair, position_ids[:, 0]) for pair in pairs))
                return present[-1]

        body = self.model.model
        x = body.embed_tokens(input_ids)
        rotation = body.rotary_emb(x, position_ids)
        for layer in body.layers:
            x = layer(x, attention_mask, past_key_values=Cache, position_embeddings=rotation)
        return self.model.lm_head(body.norm(x)), present


def scatter(cache, rows, start):
    inputs = cache, rows, start
    return torch.onnx.ops.symbolic(
        "TensorScatter", inputs, dtype=cache.dtype, shape=cache.shape, version=24
    )


def exported(opset, path):
    """A small Llama with random weights. The exporter chooses the outputs' names."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 300}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(**sizes, **heads, initializer_range=0.3, eos_token_id=None)
    model = transformers.LlamaForCausalLM(config).eval()
    prompt = list(range(10, 21))
    [history] = model.generate(torch.tensor([prompt]), max_new_tokens=COUNT).tolist()

    is_fixed, count, open_axis = opset == "24", 3, torch.export.Dim.DYNAMIC
    rows, keys = (40, 40) if is_fixed else (5, 5 + count)
    past = tuple(tuple(torch.zeros(1, 2, rows, 16) for _ in "kv") for _ in range(2))
    ids = torch.arange(count)[None]
    example = ids, torch.zeros(1, 1, count, keys), ids + 5, past
    mask_axes = {2: open_axis} if is_fixed else {2: open_axis, 3: open_axis}
    cache_axes = ((None if is_fixed else {2: open_axis},) * 2,) * 2
    torch.onnx.export(
        (FixedCache if is_fixed else GrowingCache)(model).eval(),
        example,
        path,
        opset_version=int(opset),
        dynamic_shapes=({1: open_axis}, mask_axes, {1: open_axis}, cache_axes),
    )
    return {"prompt": prompt, "tokens": history[len(prompt) :]}


if __name__ == "__main__":
    torch.set_num_threads(1)
    with contextlib.redirect_stdout(sys.stderr):
        results = globals()[sys.argv[1]](*sys.argv[2:])
    print(json.dumps(results))
