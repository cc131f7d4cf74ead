"""Generating tokens from a language or speech model."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from falconet import _core
from falconet._error import Error
from falconet._limits import Limits
from falconet._model import Model, ModelSource
from falconet._session_options import SessionOptions, as_model, core_options
from falconet._tensor import Array
from falconet._typing import Unpack

# A list or array of token numbers. An array may have a batch axis of one, as a tokeniser's has.
Tokens = Iterable[int] | Array


class DecoderOptions(NamedTuple):
    """The keywords of Decoder, as the library takes them."""

    session: _core.SessionOptions
    cache_dtype: str
    context_length: int
    chunk_size: int
    settings: bytes
    roles: dict[str, str]
    encoder: _core.Model | None
    limits: Limits
    weight_cache: bytes


class GenerateOptions(NamedTuple):
    """The keywords of `Decoder.generate`, as the library takes them."""

    max_tokens: int | None
    temperature: float | None
    top_k: int
    top_p: float
    repetition_penalty: float
    seed: int | None
    stop_tokens: list[int] | None
    suppressed_tokens: list[int] | None
    prefix: list[int]


def _as_array(values: Any, role: str) -> Array:
    if isinstance(values, str | bytes):
        raise Error(f"{role} is text, but a Decoder takes token numbers; falconet.text takes text")
    is_sized = hasattr(values, "__array__") or not isinstance(values, Iterable)
    return np.asarray(values if is_sized else list(values))


def _token_array(values: Any, role: str) -> Array:
    array = _as_array(values, role)
    if array.size == 0:
        return np.zeros(0, np.int32)
    if array.dtype.kind not in "iu" or array.shape[:-1] not in ((), (1,)):
        raise Error(
            f"{role} must be one sequence of token numbers, but is {array.dtype}{list(array.shape)}"
        )
    tokens = array.astype(np.int32).reshape(-1)
    if not np.array_equal(tokens, array.reshape(-1)):
        raise Error(f"{role} holds a number that is too large to be a token")
    return tokens


def _token_list(values: Tokens | int | None, role: str) -> list[int] | None:
    return None if values is None else list(map(int, _token_array(values, role)))


def _prompt_array(prompt: Any) -> Array:
    """Tokens as int32, or an encoder's features as float32."""
    array = _as_array(prompt, "the prompt")
    if array.ndim >= 2 and array.size > 0 and array.dtype.kind in "fV":
        return np.ascontiguousarray(array, np.float32)
    return _token_array(array, "the prompt")


class Decoder:
    """Holds a history of tokens and its KV cache, and extends it.

        decoder = falconet.Decoder("smollm2_int4/", threads=2)
        for token in decoder.generate(prompt_ids, max_tokens=64):
            ...

    Every call continues the history. A call that fails or is cancelled adds nothing to it. Calls
    from several threads are serialised.
    """

    def __init__(
        self,
        model: Model | ModelSource,
        *,
        cache_dtype: Any = "auto",
        context_length: int | None = None,
        chunk_size: int | None = None,
        settings: str | os.PathLike[str] | None = None,
        roles: Mapping[str, str] | None = None,
        encoder: Model | ModelSource | None = None,
        limits: Limits | None = None,
        weight_cache: str | os.PathLike[str] | None = None,
        **options: Unpack[SessionOptions],
    ) -> None:
        """
        Args:
            model: The folder of an export, the path or bytes of one .onnx or .tflite file, or a
                Model.
            cache_dtype: The type of the KV cache: "float16", "float32" or "auto". That is float16
                if the weights are quantised and fast math is on, and otherwise the file's own.
            context_length: The most tokens that the history may hold. By default it comes from the
                settings or the cache's size.
            chunk_size: The most tokens of a prompt that one run reads. By default, 256.
            settings: The folder that holds genai_config.json, or config.json and
                generation_config.json. By default it is the model's folder.
            roles: The roles of inputs and outputs whose names are unusual, by name: "tokens",
                "positions", "mask", "past_length", "total_length", "encoder_output",
                "encoder_mask" or "logits".
            encoder: The encoder of an encoder-decoder model. By default it is found beside the
                decoder's file.
            limits: As for Model, for the files that the decoder opens.
            weight_cache: Likewise.
            **options: Those of Session, such as `threads`. `state` is needed only for caches whose
                names don't pair them, and `timeout` is for each run of the model.
        """
        if not isinstance(limits, Limits | None):
            raise Error("`limits` must be a falconet.Limits, such as Limits(memory=2**30)")
        signature = options.get("signature")
        source: bytes | _core.Model
        if isinstance(model, str | os.PathLike) and signature is None:
            source = os.fsencode(model)
        elif isinstance(model, Model):
            source = as_model(model, signature)._core
        else:
            source = Model(
                model, signature=signature, limits=limits, weight_cache=weight_cache
            )._core
        if encoder is not None and not isinstance(encoder, Model):
            encoder = Model(encoder, limits=limits, weight_cache=weight_cache)
        self._core = _core.Decoder(
            source,
            DecoderOptions(
                core_options(options),
                cache_dtype if isinstance(cache_dtype, str) else np.dtype(cache_dtype).name,
                context_length or 0,
                chunk_size or 0,
                os.fsencode(settings or ""),
                dict(roles or {}),
                None if encoder is None else encoder._core,
                limits or Limits(),
                os.fsencode(os.path.abspath(weight_cache)) if weight_cache else b"",
            ),
        )

    def generate(
        self,
        prompt: Tokens = (),
        max_tokens: int | None = None,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float = 1.0,
        seed: int | None = None,
        stop_tokens: Tokens | int | None = None,
        suppressed_tokens: Tokens | None = None,
        prefix: Tokens | None = None,
    ) -> Iterator[int]:
        """Calls `read` on the prompt, and returns an iterator over the tokens that follow it.

        Each token is computed when it is asked for, and only then joins the history, so the
        iterator may be abandoned at any point. If the context is full, it raises an Error of kind
        "limit".

        Args:
            prompt: Token numbers, or the features for an encoder. Without it, this goes on.
            max_tokens: Without it, only a stop token ends the generation.
            temperature: 0 is greedy: it always takes the likeliest token. That is the default,
                unless `top_k` or `top_p` is given, when the default is 1.
            top_k: Samples from this many of the likeliest tokens.
            top_p: Samples from the fewest of those that hold this share of their probability.
            repetition_penalty: Divides the positive logits of the tokens in the history, and
                multiplies the negative ones.
            seed: Makes sampling repeatable.
            stop_tokens: The generation ends once it has given one of these. The default is
                `self.stop_tokens`.
            suppressed_tokens: Tokens that are never chosen. The default is the settings'
                `suppress_tokens`, and for the first token its `begin_suppress_tokens` too.
            prefix: The tokens with which an encoder-decoder's history starts. The default is the
                settings' start token and forced tokens, with Whisper's language detected.
        """
        options = GenerateOptions(
            max_tokens,
            temperature,
            top_k or 0,
            1.0 if top_p is None else top_p,
            repetition_penalty,
            seed,
            _token_list(stop_tokens, "`stop_tokens`"),
            _token_list(suppressed_tokens, "`suppressed_tokens`"),
            _token_list(prefix, "`prefix`") or [],
        )
        return self._tokens_of(self._core.generate(_prompt_array(prompt), options))

    def _tokens_of(self, generation: _core.Generation) -> Iterator[int]:
        while (token := generation.next(self._core)) is not None:
            yield token

    def read(self, prompt: Tokens) -> None:
        """Adds a prompt to the history.

        An encoder-decoder model instead gives it to the encoder, and starts a new history. The
        prompt may then be an array of features, such as Whisper's spectrogram.
        """
        self._core.read(_prompt_array(prompt))

    def logits(self, tokens: Tokens) -> Array:
        """Adds tokens to the history, and returns float32 [tokens, vocabulary].

        Each row holds the logits for the token that follows that one.
        """
        return self._core.logits(_token_array(tokens, "`tokens`"))

    @property
    def history(self) -> list[int]:
        """A copy of the tokens that have been read and generated since the last `reset`."""
        return self._core.history()

    @property
    def context_length(self) -> int | None:
        """The most tokens that the history may hold, if that is known."""
        return self._core.context_length() or None

    @property
    def has_encoder(self) -> bool:
        """Whether it is an encoder-decoder model."""
        return self._core.has_encoder()

    @property
    def stop_tokens(self) -> list[int]:
        """The tokens that end a text, according to the model's settings."""
        return self._core.stop_tokens()

    def truncate(self, length: int) -> None:
        """Keeps the first `length` tokens of the history."""
        self._core.truncate(length)

    def reset(self) -> None:
        """Empties the history, and forgets the encoder's input."""
        self._core.reset()

    def cancel(self) -> None:
        """Makes the call or generation in progress raise an Error of kind "cancelled".

        Any thread may call this. Ctrl-C does the same, and raises KeyboardInterrupt.
        """
        self._core.cancel()
