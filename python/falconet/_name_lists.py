"""Lists of names in error messages, which must stay short although a decoder has 60 inputs."""

from collections.abc import Sequence

_SHORT_LIST_SIZE = 8
_SAMPLE_SIZE = 3


def list_of(names: Sequence[str]) -> str:
    """`['a', 'b']`, or for a long list `['a', 'b', 'c'] and 57 more`."""
    if len(names) <= _SHORT_LIST_SIZE:
        return str(list(names))
    return f"{list(names[:_SAMPLE_SIZE])} and {len(names) - _SAMPLE_SIZE} more"


def suggestions(wanted: str, names: Sequence[str]) -> str:
    """The names to offer in place of an unknown one: all of a few, or the nearest of many."""
    if len(names) <= _SHORT_LIST_SIZE:
        return list_of(names)
    import difflib  # noqa: PLC0415 - it would lengthen every start-up

    return list_of([*difflib.get_close_matches(wanted, names, len(names), cutoff=0)])
