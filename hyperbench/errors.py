"""Errors that are messages for the user, not faults of the program."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class Refusal(ValueError):
    """Input that cannot be used. The message names the place and the way to mend it."""


class Unavailable(Refusal):
    """A dataset or program that is not on this machine."""


class TooLarge(Refusal):
    """A fit that would cost more than is allowed. The message gives the estimate."""


class BrokenPlugin(Exception):
    """A plugin that does not import. The real error is in the message, and is the cause."""


@contextmanager
def refusals_opening(opening: str) -> Iterator[None]:
    """Make a whole sentence of a refusal that gives only its cause."""
    try:
        yield
    except Refusal as error:
        raise type(error)(f"{opening}: {str(error).rstrip('.')}.") from None


def nearest(name: object, valid: Iterable[str]) -> str:
    """A sentence that suggests the valid name closest to a wrong one."""
    choices = {choice.casefold(): choice for choice in valid}
    closest = get_close_matches(str(name).casefold(), choices, n=1, cutoff=0)
    return f"The nearest valid one is '{choices[closest[0]]}'." if closest else "There are none."
