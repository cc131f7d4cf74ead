"""Arguments that have both a British and an American spelling."""

from typing import TypeVar

T = TypeVar("T")


def either_spelling(**spellings: T | None) -> T | None:
    """The value of whichever of the arguments was given. None counts as not given."""
    given = {name: value for name, value in spellings.items() if value is not None}
    if len(given) > 1:
        raise TypeError(f"`{'` and `'.join(given)}` are the same argument: give only one of them")
    return next(iter(given.values()), None)
