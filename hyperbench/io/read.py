"""The one way in: a file, a DataFrame or an array becomes records.

A `grid` of cells becomes named `columns`, and is read as a wide `table` or a `long` one. Its `rows` then stay
snapshots, or become pairs (`trees`, `bits`) or `series`.
"""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hyperbench.data.records import Records, Series, Snapshots, numbered_traits
from hyperbench.errors import Refusal
from hyperbench.io import bits, grid, limits, series, table, values
from hyperbench.io.columns import find_columns, fits, matching, transpose, without_repeated_headers
from hyperbench.io.formats import catalogue
from hyperbench.io.formats.catalogue import TABLE, Format
from hyperbench.io.grid import Grid, Head
from hyperbench.io.grouping import Descriptions, requests_of
from hyperbench.io.long import read_long
from hyperbench.io.metadata import columns_with_named_rows
from hyperbench.io.options import ReadOptions
from hyperbench.io.rows import Rows, WholeTable, informative_rows, with_notes
from hyperbench.io.table import read_wide
from hyperbench.io.trees import to_pairs


def read_records(data: Any, options: ReadOptions, noisy: bool = False, by: str | None = None) -> Records:
    """`noisy` lets a pair lose a trait, for methods that allow for errors. A series always may.

    by: the column that has the groups of a contrast.
    """
    if options.tree and options.has_clusters:
        raise Refusal("--cluster is for relatives with no tree. The tree says how they are related, so leave it out.")
    if options.tree and options.covariate:
        raise Refusal(
            "--covariate cannot be used with --tree: a tip's value does not say what its ancestors' were, and most "
            "changes happened in those. Leave out the tree and mark relatives with --cluster, or run `contrast`."
        )
    if options.root and not options.tree:
        raise Refusal("--root needs --tree.")
    if options.long and options.transpose:
        raise Refusal("Give either --long or --transpose.")
    if (options.date_format or options.visits) and not (options.time or options.onsets):
        raise Refusal("--date-format and --visits need --time, the column that they describe.")
    if (options.depth or options.copy_number) and not options.fraction:
        raise Refusal("--depth and --copy-number need --fraction.")
    is_path = isinstance(data, str | os.PathLike)
    records = _read_file(Path(data), options, by) if is_path else _read_object(data, options, by)
    if isinstance(records, Series):
        if n_undone := len(np.unique(records.owners[(records.starts() & (records.states == 0)).any(axis=1)])):
            advice = "If traits are mostly gained, leave out" if options.losses else "If traits are mostly lost, give"
            records = with_notes(records, f"A change is undone again in {n_undone:,} of the series. {advice} --losses.")
    elif not noisy and (reversal := records.first_reversal()):
        hint = "leave out --losses" if options.losses else "give --losses if traits are lost and not gained"
        raise Refusal(
            f"{records.source}, {reversal}. Correct it, {hint}, or allow for errors with --set false_negative=0.05."
        )
    return _without_folder(records)


def _without_folder(records: Records) -> Records:
    """Reports and fits get shared, and folders are private."""
    others: dict[str, Any] = {"other_trees": tuple(map(_without_folder, records.other_trees))}
    return replace(records, source=Path(records.source).name, **others if records.other_trees else {})


def _read_file(path: Path, options: ReadOptions, group: str | None) -> Records:
    source, extension = str(path), limits.extension(path)
    if extension in grid.WORKBOOKS:
        return _read_cells(grid.from_workbook(path, options.sheet), options, group)
    text = limits.read_text(path, limits.FILE_BYTES)
    if (n_lines := text.count("\n")) > limits.RECORDS + 1000:
        limits.check(path, n_lines, limits.RECORDS, "records")
    named = catalogue.by_start(text, options) or catalogue.by_name(extension, options)
    if named.parse:
        cells, notes = named.parse(text, source, options)
        return _read_format(cells, replace(named, caveat=" ".join([named.caveat, *notes]).strip()), options, group)
    if named is TABLE and bits.looks_like_bits(text, options):
        return bits.read_bits(text, source, options)
    text = catalogue.without_preamble(text)
    likeliest = grid.choose_delimiter(text, extension)
    for delimiter in dict.fromkeys((likeliest, "\t", ",")):  # a format's header settles the delimiter
        head = grid.first_rows(text, delimiter)
        if file_format := catalogue.by_header(head, options):
            cells = grid.from_text(text, source, delimiter, _needed_columns(head, file_format, options, group))
            return _read_format(cells, file_format, options, group)
    return _read_format(grid.from_text(text, source, likeliest), named, options, group)


def _needed_columns(head: Head, file_format: Format, options: ReadOptions, group: str | None) -> list[int] | None:
    """Of a long format, such as a MAF with its hundred columns, the few that are read. None stands for all."""
    header, options = head[file_format.header_row(head) or 0], file_format.with_options(options)
    if not options.long or options.threshold or len(header) < len(head[-1]):  # R's row names would shift the columns
        return None
    wanted = [matching(name, header) for name in (*options.long, options.id, options.time) if name]
    if not all(wanted) and options.metadata is None:
        return None
    wanted += [request.finder(header) for request in requests_of(options, group, file_format.cluster)]
    patterns = [*file_format.header, *file_format.consults]
    if options.fraction:
        wanted += [matching(name, header) for name in (options.fraction, options.depth, options.copy_number) if name]
        patterns += [*series.READ_COUNTS, *series.CHROMOSOME]
    wanted.append([column for column, name in enumerate(header) if fits("|".join(patterns), name)])
    return sorted({column for columns in wanted for column in columns})


def _read_object(data: Any, options: ReadOptions, group: str | None) -> Records:
    import pandas as pd

    if isinstance(data, pd.DataFrame):
        if data.columns.equals(pd.RangeIndex(data.shape[1])):
            data = data.set_axis(numbered_traits(data.shape[1]), axis=1)
        return _read_cells(grid.from_frame(data, "the DataFrame"), options, group)
    try:
        array = np.asarray(data)
    except ValueError:
        raise Refusal("the array: its rows differ in length. Give every record one value for each trait.") from None
    if array.ndim == 1 and array.size and all(isinstance(line, str) and line.strip() for line in array):
        return bits.read_bits("\n".join(array), "the bit strings", options)
    if array.ndim != 2:
        raise Refusal(f"the array: its shape is {array.shape}. Give records by traits, a DataFrame or a path.")
    frame = pd.DataFrame(array, columns=numbered_traits(array.shape[1]))
    return _read_cells(grid.from_frame(frame, "the array"), options, group)


def _read_cells(cells: Grid, options: ReadOptions, group: str | None) -> Records:
    file_format = catalogue.by_header(cells.head(), options) or catalogue.by_name("", options)
    if file_format.parse:
        raise Refusal(f"{cells.source}: --format {file_format.name} needs a text file.")
    return _read_format(cells, file_format, options, group)


def _read_format(cells: Grid, file_format: Format, given: ReadOptions, group: str | None) -> Records:
    try:
        rows = _rows(cells, file_format, given, group)
        records = (
            bits.pair_alternate_lines(rows.records, given) if file_format.alternate_lines else _records(rows, given)
        )
    except Refusal as refusal:
        if file_format is TABLE or file_format.parse or given.format:
            raise
        raise Refusal(f"{refusal} {file_format.note()} If it is not that, give --format table.") from None
    if file_format is not TABLE:
        return replace(records, notes=(file_format.note(), *records.notes))
    if not (given.format or given.known_traits or given.pairs):
        if not rows.identifiers and cells.unit == "line":
            table.refuse_alternate_lines(records)
        if isinstance(records, Snapshots) and not records.shows_order:
            table.refuse_side_by_side(records)
    return records


def _rows(cells: Grid, file_format: Format, given: ReadOptions, group: str | None) -> Rows:
    options = file_format.with_options(given)
    if options.split and not options.long:
        raise Refusal("--split needs --long RECORD,TRAIT, whose second column holds the lists.")
    if not given.keeps_rows:  # a few new rows need not have every code
        values.refuse_unused_codes(cells.texts, given, cells.source)
    header = file_format.header_row(cells.head()) if file_format.header else None
    cells, notes = without_repeated_headers(cells, header, values.given_codes(options))
    if file_format.prepare:
        cells = file_format.prepare(cells)
    elif cells.header is None and header is not None:
        cells = replace(cells, header=header)
    descriptions = Descriptions.of(options, group, file_format.cluster)
    if options.transpose:
        names = [request.name for request in descriptions.requests if not request.unasked]
        columns, options = file_format.interpret(columns_with_named_rows(cells, options, names), options, given)
        columns, options = descriptions.take_from(*transpose(columns, options), None)
    else:  # before the format leaves out its columns of metadata
        columns, options = descriptions.take_from(find_columns(cells, options), options, file_format.prefix)
        columns, options = file_format.interpret(columns, options, given)
    if options.onsets:
        columns, options = series.with_onsets(columns, options)
    elif options.fraction:
        columns = series.with_fractions(columns, options.fraction, options)
    if options.long:
        rows = file_format.ordered(read_long(columns, options, vetted=not given.absent), columns, options)
    else:
        rows = read_wide(columns, options, vetted=not given.absent)
    rows = replace(rows, records=with_notes(rows.records, *notes)) if notes else rows
    return descriptions.given_to(rows, columns, options)


def _records(rows: Rows, options: ReadOptions) -> Records:
    if options.pairs:
        return bits.pair_side_by_side(WholeTable.of(rows) if options.keeps_rows else rows.records, options)
    repeats = rows.id is not None and len(set(rows.identifiers[rows.id])) < rows.records.n_records
    stay_snapshots = not (options.tree or rows.time or repeats or rows.events or rows.records.shows_order)
    if options.known_traits or (options.keeps_rows and stay_snapshots):
        return replace(WholeTable.of(rows), losses=options.losses)
    rows = informative_rows(rows)
    if options.tree:
        return to_pairs(rows, options.tree, options.root)
    if rows.events and options.onsets:
        return series.from_onsets(rows, rows.events, options)
    if rows.events:
        return series.from_fractions(rows, rows.events)
    if rows.time:
        return series.from_visits(rows, rows.time, options)
    if rows.id:
        return series.from_samples(rows)
    records = rows.records
    names_repeat = records.labels is not None and len(set(records.labels)) < len(records.labels)
    if names_repeat and len(rows.identifiers) > 1 and records.clusters is None:
        advice = "if some are of one individual, give --id, and --time if they are visits."
        return with_notes(records, f"Each row counts as independent; {advice}")
    return records
