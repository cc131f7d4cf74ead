"""The kinds and options of the Builder's layers, and the form in which the library takes them."""

import operator
from collections.abc import Sequence
from typing import Any, Literal, get_args

from falconet._error import Error

# Each of these lists its names in the order of the C++ enum of the same name.
ActivationKind = Literal[
    "relu",
    "relu6",
    "leaky_relu",
    "elu",
    "sigmoid",
    "tanh",
    "hard_sigmoid",
    "hard_swish",
    "softplus",
    "silu",
    "gelu",
]
UnaryKind = Literal[
    "abs",
    "neg",
    "sign",
    "floor",
    "ceil",
    "round",
    "square",
    "sqrt",
    "rsqrt",
    "exp",
    "log",
    "sin",
    "cos",
    "logical_not",
]
BinaryKind = Literal[
    "add",
    "sub",
    "mul",
    "div",
    "floor_div",
    "pow",
    "min",
    "max",
    "squared_difference",
    "equal",
    "not_equal",
    "less",
    "less_equal",
    "greater",
    "greater_equal",
    "logical_and",
    "logical_or",
]
# fmt: on
ReduceKind = Literal["sum", "mean", "product", "min", "max", "arg_min", "arg_max"]
PoolKind = Literal["max", "average", "l2"]
PadKind = Literal["constant", "edge", "reflect", "symmetric", "wrap"]
ScatterKind = Literal["replace", "add", "mul", "min", "max"]
ResizeKind = Literal["nearest", "linear"]

Integers = int | Sequence[int]
Padding = Integers | Literal["same", "valid"]


def kind_number(kinds: Any, kind: str) -> int:
    names = get_args(kinds)
    if kind not in names:
        raise Error(f"the kind must be one of {', '.join(names)}, but is {kind!r}")
    return names.index(kind)


def integers(given: Any) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    return tuple(map(operator.index, given if hasattr(given, "__iter__") else [given]))


def padding_fields(padding: Padding) -> tuple[tuple[int, ...], bool]:
    """The `padding` and `same` fields of the C++ options."""
    if not isinstance(padding, str):
        return integers(padding), False
    if padding.lower() not in ("same", "valid"):
        raise Error(f'padding must be numbers, "same" or "valid", but is {padding!r}')
    return (0,), padding.lower() == "same"


def conv_fields(
    strides: Integers, dilations: Integers, padding: Padding, groups: int
) -> tuple[Any, ...]:
    return integers(strides), integers(dilations), *padding_fields(padding), groups
