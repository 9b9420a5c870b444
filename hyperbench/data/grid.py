"""Cells of text from a delimited file, a workbook or a DataFrame, before any has a meaning."""

import csv
import io
import itertools
import re
import zipfile
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hyperbench.arrays import Array
from hyperbench.data import limits, values
from hyperbench.errors import Refusal, nearest

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_DELIMITERS = "\t;,| "
_SAMPLE_LINES = 60


@dataclass(frozen=True, eq=False)
class Grid:
    """cells[row, column] indexes `texts`, where 0 is the empty text that pads short rows."""

    source: str
    texts: Array
    cells: Array
    lengths: Array
    lines: Array
    # A DataFrame's first row is its header for certain, and its rows are not lines.
    from_frame: bool = False

    def row(self, index: int) -> list[str]:
        return [text.strip() for text in self.texts[self.cells[index]]]

    def place(self, index: int) -> str:
        return f"{self.source}, {'row' if self.from_frame else 'line'} {self.lines[index]}"


def _collect(source: str, rows: Iterable[tuple[int, Sequence[str]]]) -> Grid:
    numbers: dict[str, int] = defaultdict(itertools.count(1).__next__, {"": 0})
    flat, lengths, lines, width = array("i"), array("i"), array("i"), 1
    for line, row in rows:
        if not any(row):
            continue
        if len(row) > limits.COLUMNS:  # spreadsheets pad rows out to the last cell ever formatted
            row = row[: max(limits.COLUMNS, max(i for i, text in enumerate(row) if text) + 1)]
            limits.check(f"{source}, line {line}", len(row), limits.COLUMNS, "columns")
        flat.extend(map(numbers.__getitem__, row))
        lengths.append(len(row))
        lines.append(line)
        if len(row) > width or not len(lines) % 4096:
            width = max(width, len(row))
            limits.check(source, len(lines) * width, limits.CELLS, "cells")
    sizes = np.array(lengths)
    cells = np.zeros((len(sizes), width), np.int32)
    cells[np.arange(width) < sizes[:, None]] = np.frombuffer(flat, np.int32)
    return Grid(source, np.array(list(numbers), object), cells, sizes, np.array(lines))


def lines_of(text: str) -> Iterator[str]:
    return (match.group() for match in re.finditer(r".*\n|.+", text))


def _split(lines: Iterable[str], delimiter: str) -> Any:
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def from_text(text: str, source: str) -> Grid:
    """The delimiter is the one that yields the most 0/1 values in the first lines."""
    sample = [line[:50_000] for line in itertools.islice(filter(str.strip, lines_of(text)), _SAMPLE_LINES)]

    def merit(delimiter: str) -> tuple[int, int]:
        cells = [cell for line in sample for row in _split([line], delimiter) for cell in row]
        return sum(values.meaning(cell) <= values.NOT_KNOWN for cell in cells), len(cells) * (delimiter != " ")

    delimiter = max(_DELIMITERS, key=merit)
    limits.check(source, text.count(delimiter) * (delimiter != " "), limits.CELLS, "cells")
    reader = _split(lines_of(text), delimiter)

    def rows() -> Iterator[tuple[int, Sequence[str]]]:
        line = 1
        try:
            for row in reader:
                # A header may wrap inside a cell, but a cell that holds whole rows has swallowed them.
                if reader.line_num > line and any(re.search(rf"\n.*[{delimiter}][01]\s*$", c, re.M) for c in row):
                    raise csv.Error
                yield line, row
                line = reader.line_num + 1
        except csv.Error:
            raise Refusal(
                f"{source}, line {line}: a quotation mark is not closed, or a cell is far too long."
            ) from None

    return _collect(source, rows())


def _cell_text(value: object) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _check_unpacked(path: Path, content: io.BytesIO) -> None:
    """A workbook is compressed, and one far-off cell makes its sheet huge."""
    if zipfile.is_zipfile(content):
        with zipfile.ZipFile(content) as archive:
            limits.check(path, sum(part.file_size for part in archive.infolist()), limits.FILE_BYTES, "unpacked bytes")
            for name in archive.namelist():
                with archive.open(name) as part:
                    if span := re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', part.read(4096)):
                        width = sum((letter - 64) * 26**i for i, letter in enumerate(span[1][::-1]))
                        limits.check(path, width * int(span[2]), limits.CELLS, "cells")
    content.seek(0)


def from_workbook(path: Path, sheet: str | None) -> Grid:
    from python_calamine import CalamineError, CalamineWorkbook

    content = io.BytesIO(limits.read_bytes(path, limits.FILE_BYTES))
    try:
        _check_unpacked(path, content)
        book = CalamineWorkbook.from_filelike(content)
        if sheet is not None and sheet not in book.sheet_names:
            raise Refusal(f"{path} has no sheet '{sheet}'. {nearest(sheet, book.sheet_names)}")
        grids = {}
        for name in book.sheet_names if sheet is None else [sheet]:
            rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            grids[name] = _collect(
                f"{path}, sheet {name}", ((i + 1, [*map(_cell_text, row)]) for i, row in enumerate(rows))
            )
    except (CalamineError, zipfile.BadZipFile) as error:
        raise Refusal(f"{path}: not a readable workbook ({error}). Save it again as xlsx or CSV.") from None
    filled = [
        name
        for name, grid in grids.items()
        if np.array([values.meaning(text) <= values.PRESENT for text in grid.texts])[grid.cells].sum() > 1
    ]
    if len(filled) > 1:
        raise Refusal(f"{path}: the sheets {', '.join(filled)} all hold 0/1 values. Choose one with --sheet.")
    return grids[filled[0] if filled else next(iter(grids))]


def from_frame(frame: Any, source: str) -> Grid:
    """An index that says more than the row's number becomes a leading column."""
    import pandas as pd

    limits.check(source, len(frame), limits.RECORDS, "records")
    limits.check(source, frame.shape[1], limits.COLUMNS, "columns")
    limits.check(source, frame.size, limits.CELLS, "cells")
    columns = [(str(name), frame.iloc[:, i]) for i, name in enumerate(frame.columns)]
    if frame.index.names != [None] or not isinstance(frame.index, pd.RangeIndex):
        levels = [(name or "", frame.index.get_level_values(i)) for i, name in enumerate(frame.index.names)]
        columns = [(str(name), level) for name, level in levels] + columns
    texts, cells = ["", "NA"], np.zeros((len(frame) + 1, len(columns)), np.int32)
    for i, (name, column) in enumerate(columns):
        codes, distinct = pd.factorize(column)
        cells[0, i], cells[1:, i] = len(texts), np.where(codes < 0, 1, codes + len(texts) + 1)
        texts += [name, *map(_cell_text, distinct)]
    return Grid(source, np.array(texts, object), cells, np.full(len(cells), len(columns)), np.arange(len(cells)), True)
