"""Text for a Decoder, through the `tokenizers` package and the model's chat template.

    model = falconet.text.TextModel("smollm2_int4/", threads=2)
    for piece in model.chat("Why is the sky blue?", max_tokens=200):
        print(falconet.text.visible(piece), end="", flush=True)

It needs the extra `text`: pip install "falconet[text]".
"""

import os
import re
import secrets
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

try:
    import tokenizers

    from falconet._chat_template import ChatTemplate, read_text
except ModuleNotFoundError as missing:
    raise ImportError(
        f'falconet.text needs the package {missing.name}: pip install "falconet[text]"'
    ) from None

from falconet._decoder import Decoder
from falconet._error import Error

__all__ = ["TextModel", "visible"]

# The largest real ones have about 35 MB.
_MAX_TOKENISER_BYTES = 256 << 20
# Embeddings, overrides and isolates reorder the text around them.
_BIDIRECTIONAL_CONTROLS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def visible(text: str) -> str:
    r"""Makes text safe to print, by writing its control characters as escapes such as \x1b.

    A model's text could otherwise move a terminal's cursor or set its clipboard. Newlines and tabs
    are kept. Each character is treated alone, so this works on the pieces of a stream.
    """

    def shown(letter: str) -> str:
        is_control = unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp")
        if is_control or unicodedata.bidirectional(letter) in _BIDIRECTIONAL_CONTROLS:
            return letter if letter in "\n\t" else letter.encode("unicode_escape").decode()
        return letter

    return "".join(map(shown, text))


def _tokeniser_folder(path: Path) -> Path:
    folder = path if path.is_dir() else path.parent
    # Many repositories keep their models in this subfolder, and all else at the top.
    is_below = folder.name == "onnx" and not (folder / "tokenizer.json").exists()
    return folder.parent if is_below else folder


def _open_tokeniser(path: Path) -> tokenizers.CompiledTokenizer:
    if not path.exists():
        raise Error(f"there is no '{path}'; pass `tokeniser`, the folder that holds it", "io")
    contents = read_text(path, _MAX_TOKENISER_BYTES)
    try:
        tokeniser = tokenizers.Tokenizer.from_str(contents)
        tokeniser.padding = tokeniser.truncation = None
        return tokeniser.compile()
    except ValueError as error:
        raise Error(f"'{path}' can't be read: {error}", "invalid_model") from None


class TextModel:
    """A Decoder with its tokeniser. It reads only the part of a text that its history lacks.

    Attributes:
        decoder: The Decoder.
        tokeniser: The model's tokenizers.CompiledTokenizer.
        messages: The conversation so far, as dicts of "role" and "content". Change it freely, as
            by starting it with a message of the role "system", or by clearing it.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        tokeniser: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        """
        Args:
            model: The folder of an export, or one .onnx or .tflite file.
            tokeniser: The folder that holds tokenizer.json and the chat template. By default it is
                that of `settings`, or else the model's.
            **options: Those of Decoder.
        """
        self.decoder = Decoder(model, **options)
        self._folder = _tokeniser_folder(Path(tokeniser or options.get("settings") or model))
        self.tokeniser = _open_tokeniser(self._folder / "tokenizer.json")
        self.messages: list[dict[str, str]] = []
        self._template: ChatTemplate | None = None

    def generate(self, text: str, max_tokens: int | None = None, **options: Any) -> Iterator[str]:
        """Yields the text that follows `text`, piece by piece, or an encoder-decoder's answer.

        The options are those of `Decoder.generate`.
        """
        tokens = list(self.tokeniser.encode(text).ids)
        if self.decoder.has_encoder:
            return self._pieces(self.decoder.generate(tokens, max_tokens, **options), [])
        return self._pieces(self._continue(tokens, max_tokens, options), tokens)

    def chat(self, message: str, max_tokens: int | None = None, **options: Any) -> Iterator[str]:
        """Adds the user's message to `messages`, and yields the reply piece by piece.

        The last of `messages` always holds as much of the reply as has been yielded. The options
        are those of `Decoder.generate`.
        """
        template = self._template = self._template or ChatTemplate(self._folder)
        if options.get("stop_tokens") is None:
            end = self.tokeniser.token_to_id(template.special_tokens.get("eos_token", ""))
            options["stop_tokens"] = self.decoder.stop_tokens + ([] if end is None else [end])
        question, reply = {"role": "user", "content": message}, {"role": "assistant", "content": ""}
        tokens = self._encode_chat(template, [*self.messages, question])
        generation = self._continue(tokens, max_tokens, options)
        self.messages += [question, reply]

        def recorded() -> Iterator[str]:
            for piece in self._pieces(generation, []):
                reply["content"] += piece
                yield piece

        return recorded()

    def _continue(
        self, tokens: list[int], max_tokens: int | None, options: dict[str, Any]
    ) -> Iterator[int]:
        history = self.decoder.history
        differences = (i for i, (a, b) in enumerate(zip(history, tokens, strict=False)) if a != b)
        shared = next(differences, min(len(history), len(tokens)))
        self.decoder.truncate(shared)
        return self.decoder.generate(tokens[shared:], max_tokens, **options)

    def _pieces(self, tokens: Iterable[int], before: list[int]) -> Iterator[str]:
        # Whether a token starts with a space may depend on those before it.
        stream = self.tokeniser.decode_stream(before or None, skip_special_tokens=True)
        return (piece for token in tokens if (piece := stream.step(token)))

    def _encode_chat(
        self, template: ChatTemplate, messages: Sequence[Mapping[str, str]]
    ) -> list[int]:
        """A special token that a message spells out stays text, so it can't forge another turn."""
        added = self.tokeniser.added_tokens.items()
        specials = {token.content: number for number, token in added if token.special}
        # Longer ones come first, in case one starts with another. "(?!)" matches nothing.
        spelt = "|".join(map(re.escape, sorted(specials, key=len, reverse=True))) or "(?!)"
        # While the template runs, each one in a message is written in a form that isn't special.
        mark = secrets.token_hex(8)

        def hidden(content: str) -> str:
            return re.sub(spelt, lambda it: f"{mark}{it[0].encode().hex()}{mark}", content)

        text = template.render([{**it, "content": hidden(it["content"])} for it in messages])
        if mark not in text:
            return list(self.tokeniser.encode(text, add_special_tokens=False).ids)
        tokens: list[int] = []
        for index, part in enumerate(re.split(f"({spelt})", text)):
            if index % 2:
                tokens.append(specials[part])
                continue
            plain = re.sub(f"{mark}(.+?){mark}", lambda it: bytes.fromhex(it[1]).decode(), part)
            encode = self.tokeniser.encode
            tokens += encode(plain, add_special_tokens=False, encode_special_tokens=True).ids
        return tokens
