"""What the text of one cell means."""

import re
import unicodedata
from collections.abc import Collection

ABSENT, PRESENT, NOT_KNOWN, BLANK, TWO, NUMBER, TEXT = range(7)
_WORDS = {
    **dict.fromkeys(("0", "false", "no", "n", "absent"), ABSENT),
    **dict.fromkeys(("1", "true", "yes", "y", "present"), PRESENT),
    **dict.fromkeys(("?", "na", "n/a", "#n/a", "<na>", "nan", "null", "unknown"), NOT_KNOWN),
    "": BLANK,
}
# No leading zeros, since 001 is a name, and no 1,000, which may be a thousand.
_NUMBER = re.compile(r"[+-]?(0|[1-9]\d*)(\.\d*|,(?!000$)\d+)?(e[+-]?\d+)?", re.ASCII)
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def normal(text: str) -> str:
    return (text if text.isascii() else unicodedata.normalize("NFKC", text)).strip().casefold()


def number(text: str) -> float | None:
    """The number in normalised text, with a decimal point or comma."""
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def meaning(text: str, missing: Collection[str | float | None] = ()) -> int:
    """`missing` holds the user's codes for an unknown value, from `missing_codes`."""
    text = normal(text)
    if text in missing:
        return NOT_KNOWN
    if (known := _WORDS.get(text)) is not None:
        return known
    if (value := number(text)) is None:
        return TEXT
    return NOT_KNOWN if value in missing else {0.0: ABSENT, 1.0: PRESENT, 2.0: TWO}.get(value, NUMBER)


def missing_codes(codes: Collection[str]) -> set[str | float | None]:
    texts = {normal(code) for code in codes}
    return texts | {value for text in texts if (value := number(text)) is not None}


def guard(text: str) -> str:
    """Text that a spreadsheet will not take for a formula."""
    return "'" + text if text.startswith(FORMULA_STARTS) or text.lstrip().startswith(FORMULA_STARTS) else text


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and text[1:].startswith(FORMULA_STARTS) else text
