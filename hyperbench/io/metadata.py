"""Columns that describe the records and are no traits. They are in the data, or in the table of --metadata."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.errors import Refusal
from hyperbench.io import grid, limits, values
from hyperbench.io.columns import Columns, find_columns, matching, one_column, without_repeated_headers
from hyperbench.io.grid import Grid
from hyperbench.io.options import Frame, ReadOptions
from hyperbench.io.rows import Rows, join_columns
from hyperbench.wording import listing

# Gives the places of the names that it wants, such as `partial(matching, "age")`.
Finder = Callable[[Sequence[str]], list[int]]


class Column(NamedTuple):
    """A column's cells, before they are given to the records.

    owners: the name of the record that each cell describes, or None if there is one cell for each row.
    keys: with `owners`, the name of each row's record.
    """

    name: str
    texts: Array
    source: str
    owners: Array | None = None
    keys: Array | None = None


def without_prefix(names: Sequence[str], prefix: str | None) -> list[str]:
    return [re.sub(f"^{prefix}", "", name) for name in names] if prefix else list(names)


def find(columns: Columns, finder: Finder, prefix: str | None) -> int | None:
    """The one column that is wanted. prefix: what the format cuts from the names, and so may be left out."""
    matches = finder(columns.names) or finder(without_prefix(columns.names, prefix))
    return matches[0] if len(matches) == 1 else None


def split_off(
    columns: Columns, options: ReadOptions, places: list[int], prefix: str | None
) -> tuple[Columns, ReadOptions]:
    """The other columns, and options that no longer name these. A column that the reader needs stays."""
    names = without_prefix(columns.names, prefix)
    needed = {i for name in (options.id, options.time, *options.long) if name for i in matching(name, names)}
    gone = set(places) - needed
    kept = {
        option: tuple(
            pattern for pattern in getattr(options, option) if not set() < set(matching(pattern, names)) <= gone
        )
        for option in ("ignore", "trait")
    }
    return columns.without(sorted(gone)) if gone else columns, options.model_copy(update=kept)


def columns_with_named_rows(cells: Grid, options: ReadOptions, names: Sequence[str]) -> Columns:
    """For traits in rows. The rows with these names are kept out of the search for the header, which they resemble."""
    first_cells = [text.strip() for text in cells.texts[cells.cells[:, 0]]]
    rows = sorted({row for name in names for row in matching(name, first_cells)})
    if not rows:
        return find_columns(cells, options)
    columns = find_columns(cells.only(~np.isin(np.arange(len(cells.cells)), rows)), options)
    table, named = columns.grid, cells.only(np.array(rows))
    lengths, lines = np.r_[table.lengths, named.lengths], np.r_[table.lines, named.lines]
    whole = replace(table, cells=np.r_[table.cells, named.cells], lengths=lengths, lines=lines)
    return replace(columns, grid=whole, kinds=np.r_[columns.kinds, np.full(named.cells.shape, values.BLANK, np.int8)])


def of_long_table(column: Column, columns: Columns, options: ReadOptions, rows: Rows) -> Column:
    """With the record that each cell describes."""
    record = one_column(options.long[0], columns, "long")
    owners = np.array([unicodedata.normalize("NFC", text) for text in columns.texts(record)], object)
    return column._replace(owners=owners, keys=rows.identifiers[columns.name(record)])


def _cells(metadata: Path | Frame) -> Grid:
    if isinstance(metadata, Frame):
        return grid.from_frame(metadata.table, "the metadata")
    if (extension := limits.extension(metadata)) in grid.WORKBOOKS:
        return grid.from_workbook(metadata, None)
    text = limits.read_text(metadata, limits.FILE_BYTES)
    return grid.from_text(text, str(metadata), grid.choose_delimiter(text, extension))


@dataclass(frozen=True, eq=False)
class Metadata:
    """The table of --metadata. cells: (rows, columns), indices into `texts`."""

    source: str
    names: list[str]
    texts: Array
    cells: Array

    @classmethod
    def read(cls, metadata: Path | Frame, finders: Sequence[Finder]) -> "Metadata":
        """Its header is the row that has most of the wanted names, or else the first full one that is no comment."""
        cells = _cells(metadata)
        head = cells.head()
        merits = [
            (sum(len(finder(row)) == 1 for finder in finders), not row[0].startswith("#"), sum(map(bool, row)) > 1)
            for row in head
        ]
        if not merits:
            raise Refusal(f"{cells.source}: no records.")
        header = merits.index(max(merits))
        cells, _ = without_repeated_headers(cells, header, {})
        names = head[header]
        if cells.lengths[header] == np.median(cells.lengths[header:]) - 1:  # R writes no name over its row names
            names = ["", *names[:-1]]
        texts = np.array([values.unguard(text.strip()) for text in cells.texts.tolist()], object)
        return cls(cells.source, names, texts, cells.cells[header + 1 :])

    def find(self, finder: Finder) -> int | None:
        return matches[0] if len(matches := finder(self.names)) == 1 else None

    def joined(self, rows: Rows, places: Sequence[int], not_keys: set[int]) -> tuple[list[Column], str]:
        """These columns, and a note. The two tables are joined on the columns that share most names.

        not_keys: the columns that cannot name the records.
        """
        theirs = {
            self.names[i] or f"column {i + 1}": self.texts[cells].tolist()
            for i, cells in enumerate(self.cells.T)
            if i not in not_keys
        }
        ours = {name: keys.tolist() for name, keys in rows.identifiers.items()}
        if not (pair := join_columns(rows, ours, theirs, self.source)):
            labels = rows.records.labels
            examples = "it has none" if labels is None else listing(labels.tolist())
            raise Refusal(
                f"{self.source}: no column holds the names of the records of {rows.records.source} ({examples}). "
                "Spell them the same way in both files."
            )
        keys, owners = rows.identifiers[pair[0]], np.array(theirs[pair[1]], object)
        used = np.array([*map((set(keys) - {""}).__contains__, owners)])
        joined = [
            Column(self.names[i], self.texts[self.cells[used, i]], self.source, owners[used], keys) for i in places
        ]
        return joined, f"The column {pair[1]} of {Path(self.source).name} is matched to {pair[0]}."
