"""Reads and runs the Jinja template with which a model lays out a conversation."""

import json
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from falconet._error import Error

# A tokenizer_config.json that lists thousands of added tokens has about 1 MB.
MAX_FILE_BYTES = 16 << 20
# The longest string or list that `*` may make.
MAX_REPEATED = 1 << 20
MAX_SECONDS = 5.0


def read_text(path: Path, limit: int) -> str:
    try:
        if not path.is_file() or path.stat().st_size > limit:
            raise Error(f"'{path}' must be a file of at most {limit} bytes", "limit")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise Error(f"can't read '{path}': {error.strerror}", "io") from None
    except UnicodeDecodeError:
        raise Error(f"'{path}' isn't UTF-8 text; download it again", "invalid_model") from None


def _read_object(path: Path) -> dict[str, Any]:
    try:
        contents = json.loads(read_text(path, MAX_FILE_BYTES)) if path.exists() else {}
    except (ValueError, RecursionError) as error:
        raise Error(f"'{path}' isn't valid JSON: {error}", "invalid_model") from None
    if not isinstance(contents, dict):
        raise Error(f"'{path}' must hold a JSON object", "invalid_model")
    return contents


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter would escape the text for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class _Sandbox(ImmutableSandboxedEnvironment):
    """The settings and functions that templates expect from `transformers`."""

    # With these, one expression could take all the memory or time there is.
    intercepted_binops = frozenset(["*", "**"])

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        self.filters["tojson"] = _to_json
        self.globals |= {"raise_exception": _refuse, "strftime_now": time.strftime}

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        a, b = (abs(it) if isinstance(it, int | float) else len(it) for it in (left, right))
        if a * b > MAX_REPEATED or (operator == "**" and b > 64):
            _refuse(f"the result of `{operator}` would be too large")
        return super().call_binop(context, operator, left, right)


class ChatTemplate:
    """The template is a program from the model's author, so it runs in Jinja's sandbox."""

    def __init__(self, folder: Path) -> None:
        config = _read_object(folder / "tokenizer_config.json")
        # Such as "bos_token". Older files give each as an object.
        named = {k: v.get("content") if isinstance(v, dict) else v for k, v in config.items()}
        self.special_tokens: dict[str, str] = {
            key: value
            for key, value in named.items()
            if key.endswith("_token") and isinstance(value, str)
        }
        own_file = folder / "chat_template.jinja"
        source = config.get("chat_template")
        if own_file.exists():
            source = read_text(own_file, MAX_FILE_BYTES)
        elif isinstance(source, list):
            entries = (it for it in source if isinstance(it, dict) and it.get("name") == "default")
            source = next(entries, {}).get("template")
        if not isinstance(source, str):
            raise Error(
                f"'{folder}' has no chat template, in chat_template.jinja or "
                "tokenizer_config.json; use an instruction-tuned model, or `generate`"
            )
        try:
            self._template = _Sandbox().from_string(source)
        except (jinja2.TemplateError, RecursionError, SyntaxError) as error:
            raise Error(f"the chat template isn't valid: {error}", "invalid_model") from None

    def render(self, messages: Sequence[Mapping[str, str]]) -> str:
        """The conversation as text, up to where the assistant's next reply starts."""
        deadline = time.monotonic() + MAX_SECONDS

        # The sandbox doesn't bound loops, and tracing is the only way to look into one.
        def check_time(frame: FrameType, event: str, argument: Any) -> Any:
            if time.monotonic() > deadline:
                raise TimeoutError(f"it ran for more than {MAX_SECONDS:g} seconds")
            return check_time

        outer_tracer = sys.gettrace()
        sys.settrace(check_time)
        try:
            return self._template.render(
                self.special_tokens, messages=messages, add_generation_prompt=True
            )
        except Exception as error:  # A template's expressions can raise any of Python's errors.
            raise Error(f"the chat template failed: {error}", "invalid_model") from None
        finally:
            sys.settrace(outer_tracer)
