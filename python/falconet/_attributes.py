"""An operator's attributes, in the forms that the extension module takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from falconet._error import Error
from falconet._tensor import Array

AttributeValue = (
    int | float | str | bytes | Sequence[float] | Sequence[str] | Sequence[bytes] | Array
)


def _item(name: str, value: object) -> int | float | bytes:
    if isinstance(value, str | bytes):
        return value.encode() if isinstance(value, str) else bytes(value)
    if isinstance(value, float | np.floating):
        return float(value)
    if not isinstance(value, int | np.integer | np.bool_):
        raise TypeError(
            f"the attribute {name!r} holds a {type(value).__name__}, but must be a number, a "
            "string, a list of either, or an array"
        )
    if not -(2**63) <= int(value) < 2**63:
        raise Error(f"the attribute {name!r} holds {value}, which doesn't fit 64 bits")
    return int(value)


def _field(name: str, value: object) -> Any:
    if isinstance(value, np.ndarray):
        return np.array(value, value.dtype.newbyteorder("="), order="C")
    if not isinstance(value, list | tuple | range):
        return _item(name, value)
    items = [_item(name, item) for item in value]
    kinds = {type(item) for item in items}
    if bytes in kinds and len(kinds) > 1:
        raise TypeError(f"the attribute {name!r} mixes numbers and strings")
    return [float(item) for item in items] if float in kinds else items


def attribute_fields(attributes: Mapping[str, AttributeValue] | None) -> dict[str, Any]:
    """A copy in which each value is an int, a float, bytes, a list of one of those, or an array."""
    return {str(name): _field(name, value) for name, value in (attributes or {}).items()}
