"""Tables as text: CSV, LaTeX, and the cells that a report shows. Users' text stays text in each."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from csv import writer as csv_writer
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from pydantic_core import to_json

from hyperbench.arrays import Array
from hyperbench.io.values import guard

# Where pylatexenc's translation is not safe in a plain LaTeX document.
_LATEX_OVERRIDES = {
    **{char: f"{{{char}}}" for char in "[]*"},  # at the start of a row, they would belong to the \\ before it
    "|": r"\textbar{}",  # the default font has a dash in its place, and curly quotes in those of the next three
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
    "\N{PRIME}": "$'$",  # common in the names of genes, where pylatexenc writes an apostrophe
    "\N{DOUBLE PRIME}": "$''$",
    "∅": r"$\emptyset$",  # pylatexenc's needs amssymb
}
_NUMBER = re.compile(r"-?([\d,]*\.?\d+(e[-+]\d+)?|inf)")
_NUMBERS = re.compile(rf"({_NUMBER.pattern})(?![\d.])( to |[-+e\d\s.,()±†%])*")  # such as "-0.2 (-0.3 to 0.1)"
_CELLS_AT_ONCE = 500_000  # of a CSV file, that are held as separate strings
_PAGE_ROWS = 40
_PAGE_LETTERS, _SMALL_LETTERS = 80, 105  # across a page, in normal and in small type
_LONG_CELL, _SHORT_HEADING, _GAP = 32, 9, 2  # letters


def _float_cells(values: Array) -> list[str]:
    """As `repr` writes them. JSON has the same digits at several times the speed, but other exponents and no NaN."""
    texts, sizes = to_json(values.tolist())[1:-1].decode().split(","), np.abs(values)
    for k in np.flatnonzero(~((sizes == 0) | ((sizes >= 1e-4) & (sizes < 1e15)))).tolist():
        texts[k] = "" if math.isnan(value := values.item(k)) else repr(value)
    return texts


def _csv_cells(column: pd.Series) -> list[str]:
    """A missing value is empty. `to_csv` is far slower at this, which would be most of a command with a large table."""
    if column.dtype == np.float64:
        return _float_cells(column.to_numpy())
    codes, distinct = pd.factorize(column)
    values = distinct.to_numpy(None if pd.api.types.is_numeric_dtype(column) else object)
    distinct_texts = [guard(value) if isinstance(value, str) else str(value) for value in values]
    return list(np.array([*distinct_texts, ""], object)[codes].tolist())


def csv(table: pd.DataFrame, separator: str = ",") -> bytes:
    """The table as CSV in which no cell, and no column name, is one that a spreadsheet would run."""

    def text(rows: Iterable[Sequence[str]]) -> bytes:
        lines: list[str] = []  # they end in \r\n at first, or some versions of Python would not quote a cell's \r
        csv_writer(SimpleNamespace(write=lines.append), delimiter=separator).writerows(rows)
        return "".join(f"{line[:-2]}\n" for line in lines).encode()

    parts = [text([[guard(str(name)) for name in table]])]
    n_rows = max(_CELLS_AT_ONCE // max(table.shape[1], 1), 1000)
    for first in range(0, len(table), n_rows):
        columns = table.iloc[first : first + n_rows].items()
        parts.append(text(zip(*(_csv_cells(column) for _, column in columns), strict=True)))
    return b"".join(parts)


def cell(value: Any) -> str:
    """A value as a reader sees it: a number to three figures, and a dash if it is missing."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if pd.isna(value):
        return "–"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"
    return str(value)


def cells(table: pd.DataFrame) -> list[list[str]]:
    return [[cell(value) for value in row] for row in table.astype(object).itertuples(index=False)]


@cache
def _escape_character(char: str) -> str:
    from pylatexenc.latexencode import unicode_to_latex

    if not char.isprintable():
        return " "
    if char.isalpha() and not unicodedata.name(char, "").startswith("GREEK"):
        return char  # pylatexenc's macros for Cyrillic and the like are undefined unless their encoding is loaded
    return _LATEX_OVERRIDES.get(char) or str(unicode_to_latex(char, unknown_char_warning=False))


def escape(text: str) -> str:
    """Text that LaTeX prints as typed. Greek letters and signs become macros, and other scripts stay as they are."""
    if _NUMBERS.fullmatch(text):
        text = re.sub(r"(?<![^\s(])-(?=\d)", "−", text)  # a number has a minus sign, and a name keeps its hyphen
    escaped = "".join(map(_escape_character, unicodedata.normalize("NFC", text)))
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped)  # TeX would join these into one sign


def _wrapped_heading(name: str, width: int) -> str:
    lines = textwrap.wrap(name, width, break_long_words=False, break_on_hyphens=False)
    return "\\shortstack[l]{" + "\\\\".join(map(escape, lines)) + "}" if len(lines) > 1 else escape(name)


def _alignment(texts: pd.Series, width: int, widths: Array) -> str:
    """Numbers go to the right. If the table is wider than a page, its long texts share what room is left."""
    excess = (widths + _GAP).sum() - _SMALL_LETTERS
    if excess > 0 and width > _LONG_CELL:
        share = width * (1 - excess / widths[widths > _LONG_CELL].sum()) / _SMALL_LETTERS
        return f"p{{{max(share, 0.25):.2f}\\linewidth}}"
    return "r" if all(_NUMBER.fullmatch(text) or text in ("", "–") for text in texts) else "l"


def latex(table: pd.DataFrame) -> str:
    """Any table as LaTeX to \\input, with names escaped and numbers to three figures. A named index is kept.

    It has booktabs' rules if that is loaded. One longer than a page needs longtable, and one wider than a page gets
    smaller type and headings on several lines.
    """
    if any(name is not None for name in table.index.names):
        table = table.reset_index(allow_duplicates=True)
    header = list(map(str, table.columns))
    texts = pd.DataFrame(cells(table), columns=range(len(header)))
    lengths = texts.map(len).to_numpy(int).max(axis=0, initial=0)
    is_wide = (np.maximum(lengths, list(map(len, header))) + _GAP).sum() > _PAGE_LETTERS
    widths = lengths.clip(_SHORT_HEADING)
    headings = map(_wrapped_heading, header, widths) if is_wide else map(escape, header)
    with pd.option_context("styler.render.max_elements", texts.size + 1):  # or a large table is cut short
        styler = texts.map(escape).set_axis(list(headings), axis="columns").style.hide()
        body = styler.to_latex(
            column_format="".join(_alignment(texts[k], width, widths) for k, width in enumerate(widths)),
            environment="longtable" if len(texts) > _PAGE_ROWS else None,
            hrules=True,
        )
    rules = "".join(f"\\providecommand{{\\{rule}rule}}{{\\hline}}" for rule in ("top", "mid", "bottom"))
    small = "\\footnotesize\\setlength{\\tabcolsep}{3pt}" if is_wide else ""
    return f"{{{rules}{small}%\n{body.rstrip()}}}\n"
