"""The one way in: a file, a DataFrame or an array becomes records."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hyperbench.data import bits, grid, limits
from hyperbench.data.options import ReadOptions
from hyperbench.data.records import Records, numbered_traits
from hyperbench.data.series import to_series
from hyperbench.data.table import interpret
from hyperbench.data.trees import to_pairs
from hyperbench.errors import Refusal


def read_records(data: Any, options: ReadOptions, noisy: bool = False) -> Records:
    """`noisy` lets a trait disappear between two states, for methods that allow for errors."""
    records = _read(data, options)
    if not noisy and (reversal := records.first_reversal()):
        hint = "leave out --losses" if options.losses else "give --losses if traits are lost and not gained"
        raise Refusal(
            f"{records.source}, {reversal}. Correct it, {hint}, or allow for errors with --set false_negative=0.05."
        )
    return replace(records, source=Path(records.source).name)  # reports get shared, and folders are private


def _read(data: Any, options: ReadOptions) -> Records:
    if not isinstance(data, str | os.PathLike):
        return _read_object(data, options)
    path = Path(data)
    if path.suffix.lower() in grid.WORKBOOKS:
        return _read_grid(grid.from_workbook(path, options.sheet), options)
    text = limits.read_text(path, limits.FILE_BYTES)
    if "\0" in text[:4096]:
        raise Refusal(f"{path}: not UTF-8 text. Save the file as UTF-8 ('CSV UTF-8').")
    if (n_lines := text.count("\n")) > limits.RECORDS + 1000:
        limits.check(path, n_lines, limits.RECORDS, "records")
    if bits.looks_like_bits(text, options):
        return bits.read_bits(text, str(path), options)
    return _read_grid(grid.from_text(text, str(path)), options)


def _read_object(data: Any, options: ReadOptions) -> Records:
    import pandas as pd

    if isinstance(data, pd.DataFrame):
        if data.columns.equals(pd.RangeIndex(data.shape[1])):
            data = data.set_axis(numbered_traits(data.shape[1]), axis=1)
        return _read_grid(grid.from_frame(data, "the DataFrame"), options)
    try:
        array = np.asarray(data)
    except ValueError:
        raise Refusal("the array: its rows differ in length. Give every record one value for each trait.") from None
    if array.ndim == 1 and array.size and all(isinstance(line, str) and line.strip() for line in array):
        return bits.read_bits("\n".join(array), "the bit strings", options)
    if array.ndim != 2:
        raise Refusal(f"the array: its shape is {array.shape}. Give records by traits, a DataFrame or a path.")
    frame = pd.DataFrame(array, columns=numbered_traits(array.shape[1]))
    return _read_grid(grid.from_frame(frame, "the array"), options)


def _read_grid(cells: grid.Grid, options: ReadOptions) -> Records:
    table = interpret(cells, options)
    if options.tree:
        return to_pairs(table, options.tree)
    if table.id or table.time:
        return to_series(table)
    records = table.records
    if records.labels is not None and len(table.identifiers) > 1 and len(set(records.labels)) < len(records.labels):
        note = "Each row counts as independent; if some are visits of one individual, give --id and --time."
        return replace(records, notes=(*records.notes, note))
    return records
