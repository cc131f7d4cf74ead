"""The dict of a run's outputs, in which large tied outputs are copied only when they are read."""

from collections.abc import ItemsView, Iterator, ValuesView
from typing import Any

from falconet._core import DeferredArray


class Results(dict[str, Any]):
    """Holds a DeferredArray for each output that hasn't been read, and never lets one be seen.

    Each of dict's methods that would hand out a stored value is overridden for that reason.
    """

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        if isinstance(value, DeferredArray):
            value = self[name] = value.read()
        return value

    def __iter__(self) -> Iterator[str]:
        # With this overridden, `dict(results)` and `**results` go through `__getitem__`.
        return super().__iter__()

    def get(self, name: str, default: Any = None, /) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def setdefault(self, name: str, default: Any = None, /) -> Any:
        super().setdefault(name, default)
        return self[name]

    def pop(self, name: str, /, *default: Any) -> Any:
        self.get(name)
        return super().pop(name, *default)

    def popitem(self) -> tuple[str, Any]:
        name, value = super().popitem()
        return name, value.read() if isinstance(value, DeferredArray) else value

    def values(self) -> ValuesView[Any]:  # type: ignore[override]
        return ValuesView(self)

    def items(self) -> ItemsView[str, Any]:  # type: ignore[override]
        return ItemsView(self)

    def copy(self) -> dict[str, Any]:
        return dict(self)

    def __eq__(self, other: object) -> bool:
        return dict(self) == other

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
