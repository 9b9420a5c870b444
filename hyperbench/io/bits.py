"""The authors' files: a bit string a line, or an ancestor, a descendant and perhaps a count."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hyperbench.data.records import UNKNOWN, Pairs, Records, Snapshots, numbered_traits
from hyperbench.errors import Refusal
from hyperbench.io import limits
from hyperbench.io.columns import select
from hyperbench.io.grid import lines_of
from hyperbench.io.options import ReadOptions
from hyperbench.io.rows import commonest, with_notes
from hyperbench.wording import counted, listing

_SEPARATORS = str.maketrans(',;"', "   ")


def _fields(text: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(lines_of(text), 1):
        if (fields := line.translate(_SEPARATORS).split()) and not fields[0].startswith(("#", "```")):
            yield number, fields


def looks_like_bits(text: str, options: ReadOptions) -> bool:
    """Whether most of the first lines are. A table's row of that shape would hold no traits."""
    word = re.compile(f"[012?{re.escape(''.join(code for code in options.missing if len(code) == 1))}]{{2,}}")
    sample = [fields for _, fields in itertools.islice(_fields(text), 20)]
    fitting = sum(len(fields) <= 3 and all(word.fullmatch(state) for state in fields[:2]) for fields in sample)
    return 2 * fitting > len(sample) or (2 * fitting == len(sample) > 0 and bool(word.fullmatch(sample[0][0])))


def read_bits(text: str, source: str, options: ReadOptions) -> Records:
    allowed = {"losses", "missing", "top", "format", "sheet", "wanted", "categories"}
    for option in options.model_dump(exclude_defaults=True, exclude=allowed):
        raise Refusal(f"{source}: bit strings have no columns, and --{option.replace('_', '-')} needs a table.")
    first = next(_fields(text))[1]
    n_traits, n_sides = len(first[0]), min(len(first), 2)
    limits.check_shape(source, text.count("\n"), min(n_traits, options.top or n_traits))
    words, lines, counts = [], [], []
    for line, fields in _fields(text):
        if not n_sides <= len(fields) <= 2 * n_sides - 1:
            shape = "one bit string" if n_sides == 1 else "an ancestor, a descendant and perhaps a count"
            raise Refusal(f"{source}, line {line}: {counted(len(fields), 'field')}, where a line has {shape}.")
        for word in fields[:n_sides]:
            if len(word) != n_traits:
                raise Refusal(
                    f"{source}, line {line}: '{word[:60]}' has {len(word)} bits, and the first state has {n_traits}. "
                    "Give every state one bit for each trait, with its leading zeros."
                )
        if len(fields) == 3 and not re.fullmatch(r"[0-9]{1,15}(\.0*)?", fields[2]):
            raise Refusal(f"{source}, line {line}: the count '{fields[2][:60]}' is not a whole number.")
        words += fields[:n_sides]
        lines.append(line)
        counts.append(int(float(fields[2])) if len(fields) == 3 else 1)
    limits.check_shape(source, sum(counts), min(n_traits, options.top or n_traits))
    limits.check(source, len(lines) * n_traits, limits.CELLS, "values")
    symbols = np.frombuffer("".join(words).encode("utf-32-le"), "<u4").reshape(len(lines), n_sides, n_traits)
    unknown = np.isin(symbols, [ord(code) for code in ("?", *options.missing) if len(code) == 1])
    if (bad := ~unknown & (symbols != ord("0")) & (symbols != ord("1"))).any():
        row, side, trait = np.unravel_index(bad.argmax(), bad.shape)
        symbol = chr(symbols[row, side, trait])
        raise Refusal(
            f"{source}, line {lines[row]}, trait {trait + 1}: '{symbol}' is not 0 or 1. "
            f"Correct it, or give --missing {symbol} if it means unknown."
        )
    states = np.where(unknown, np.int8(UNKNOWN), (symbols == ord("1")) ^ options.losses)
    names = numbered_traits(n_traits)
    kept, notes = commonest(np.array(counts) @ (states[:, -1] == 1), names, options.top, source)
    records: Records = Snapshots(
        tuple(names[i] for i in kept),
        states[:, -1, kept],
        labels=np.array(lines) - lines[0] + 1 if options.keeps_rows else None,
        lines=np.array(lines),
        losses=options.losses,
        source=source,
        notes=tuple(notes),
    )
    if n_sides == 2:
        records = _with_ancestors(records, replace(records, states=states[:, 0, kept]))
    records = records.take(np.repeat(np.arange(len(lines)), counts))
    return _informative(records, options)


def _with_ancestors(descendants: Records, ancestors: Records) -> Records:
    if (hidden := (ancestors.states == UNKNOWN).any(axis=1)).any():
        raise Refusal(
            f"{ancestors.source}, {ancestors.place(int(hidden.argmax()))}: the ancestor has an unknown value, and "
            "a pair is conditioned on its ancestor. Give the two states as a series instead: a table with --id and "
            "--time."
        )
    return Pairs(**descendants.shared_fields(), ancestors=ancestors.states)


def pair_alternate_lines(lines: Records, options: ReadOptions) -> Records:
    """HyperTraPS's pairs: each odd line is an ancestor, and the next its descendant."""
    if options.tree or options.id or options.time:
        raise Refusal(f"{lines.source}: its lines are pairs already, so it takes no --tree, --id or --time.")
    if lines.n_records % 2:
        raise Refusal(f"{lines.source}: its {lines.n_records:,} lines are an odd number, and each pair needs two.")
    odd = np.arange(0, lines.n_records, 2)
    return _informative(_with_ancestors(lines.take(odd + 1), lines.take(odd)), options)


def pair_side_by_side(rows: Records, options: ReadOptions) -> Records:
    """--pairs: each row has an ancestor's and a descendant's columns. A trait's name is what the * stands for."""
    if options.tree or options.id or options.time or options.top:
        raise Refusal(f"{rows.source}: --pairs takes no --tree, --id, --time or --top.")
    before, after = (
        {
            rows.traits[j][len(start) : len(rows.traits[j]) - len(end)]: j
            for j in sorted(select([f"{start}*{end}"], rows.traits, rows.source, "pairs"))
        }
        for start, end in (pattern.split("*") for pattern in options.pairs)
    )
    if len(options.pairs[0]) < len(options.pairs[1]):  # a column that fits both patterns belongs to the longer
        before = {name: j for name, j in before.items() if j not in after.values()}
    after = {name: j for name, j in after.items() if j not in before.values()}
    if lone := sorted(before.keys() ^ after.keys()):
        raise Refusal(f"{rows.source}: only one side of --pairs has {listing(lone)}. Give --ignore for such columns.")
    ancestors, descendants = (
        replace(rows.with_traits([side[name] for name in before]), traits=tuple(before)) for side in (before, after)
    )
    pairs = _with_ancestors(descendants, ancestors)
    if others := [name for j, name in enumerate(rows.traits) if j not in {*before.values(), *after.values()}]:
        pairs = with_notes(pairs, f"Left out, as on neither side: {listing(others)}.")
    return _informative(pairs, options)


def _informative(records: Records, options: ReadOptions) -> Records:
    """Without the unchanged pairs and the rows with no known value, unless each row needs a result."""
    if options.keeps_rows:
        return records
    unknown = (records.states == UNKNOWN).all(axis=1)
    unchanged = (records.states == records.starts()).all(axis=1) & isinstance(records, Pairs)
    notes = [
        f"Left out {counted(int(rows.sum()), noun)}{detail}, which "
        f"{'carries' if rows.sum() == 1 else 'carry'} no information."
        for rows, noun, detail in ((unchanged, "unchanged pair", ""), (unknown, "row", " with no known value"))
        if rows.any()
    ]
    if (unknown | unchanged).all():
        raise Refusal(" ".join([f"{records.source}: no records.", *notes]))
    return with_notes(records.subset(~unknown & ~unchanged), *notes)


def write_bits(records: Records) -> str:
    sides = [records.bits(side) for side in (records.ancestors, records.states) if side is not None]
    return "".join(" ".join(words) + "\n" for words in zip(*sides, strict=True))
