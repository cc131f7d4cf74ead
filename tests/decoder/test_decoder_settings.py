"""Reading config.json, generation_config.json and genai_config.json."""

import json
import shutil

import pytest

import falconet


@pytest.fixture
def open_with(export, tmp_path):
    shutil.copy(export("optimum") / "model.onnx", tmp_path)

    def open_with(**files):
        for name, contents in files.items():
            data = contents if isinstance(contents, bytes) else json.dumps(contents).encode()
            (tmp_path / f"{name}.json").write_bytes(data)
        return falconet.Decoder(tmp_path)

    return open_with


def test_later_files_override_earlier_ones(open_with):
    def settings(**files):
        decoder = open_with(**files)
        return decoder.context_length, decoder.stop_tokens

    assert settings(config={"text_config": {"n_ctx": 8, "eos_token_id": 3}}) == (8, [3])
    assert settings(config={"n_positions": 9, "eos_token_id": 4}) == (9, [4])
    assert settings(generation_config={"eos_token_id": None}) == (9, [4])
    assert settings(generation_config={"eos_token_id": [5, -1, 6]}) == (9, [5, 6])
    assert settings(genai_config={"model": {"context_length": 7, "eos_token_id": 2}}) == (7, [2])


def test_files_as_editors_and_python_write_them(open_with):
    contents = '\ufeff{\r\n"limit": [-Infinity,Infinity, NaN],\r\n"n_positions": 9}\r\n'
    assert open_with(config=contents.encode()).context_length == 9


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("config", b"", "config.json isn't valid JSON"),
        ("config", b'{"a": 1,\n}', "isn't valid JSON .*line 2, column 1"),
        ("config", b'{"a": "\xff"}', "isn't valid JSON"),
        ("config", [], "must hold a JSON object"),
        ("config", b"[" * 90_000 + b"]" * 90_000, "must hold a JSON object"),
        ("config", b"[" * 200_000, "more than 100000 lists and objects"),
        ("config", b" " * 5_000_000, "may have at most 4194304"),
        ("config", {"n_positions": "9"}, "'n_positions' in config.json must be a whole number"),
        ("config", {"n_positions": 2**40}, "must be a whole number from 0 to"),
        ("generation_config", {"eos_token_id": [[2]]}, "'eos_token_id' in generation_config.json"),
        ("config", {"bos_token_id": 1, "forced_decoder_ids": [[2, 5]]}, "count up from 1"),
        ("config", {"bos_token_id": 1, "forced_decoder_ids": [[1, None]]}, "no 'lang_to_id'"),
        ("genai_config", {"model": 3}, "'model' in genai_config.json must be an object"),
        ("genai_config", {"model": {"decoder": {"filename": "../a.onnx"}}}, "within the folder"),
        ("genai_config", {"model": {"decoder": {"filename": "/a.onnx"}}}, "within the folder"),
        ("genai_config", {"model": {"decoder": {"filename": "a.onnx"}}}, "can't read .*a.onnx"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_files(open_with, name, contents, message):
    with pytest.raises(falconet.Error, match=message):
        open_with(**{name: contents})


def test_settings_must_be_a_folder_that_has_some(export, tmp_path):
    with pytest.raises(falconet.Error, match="`settings` is .* isn't a folder that holds"):
        falconet.Decoder(export("optimum"), settings=tmp_path)
