"""Records as files that the readers take back."""

import csv
import io
from pathlib import Path

import numpy as np

from hyperbench.arrays import Array
from hyperbench.data.phylogeny import Tree
from hyperbench.data.records import Pairs, PartialOrders, Phylogeny, Records, Series
from hyperbench.errors import Refusal
from hyperbench.io.bits import write_bits
from hyperbench.io.values import guard


def _table(records: Records, columns: dict[str, Array], states: Array, suffix: str) -> str:
    out = io.StringIO()
    writer = csv.writer(out, delimiter="\t" if suffix == ".tsv" else ",", lineterminator="\n")
    names, rows = list(map(guard, records.traits)), records.bits(states)
    if records.clusters is not None:
        columns = columns | {"cluster": records.clusters + 1}
    if isinstance(records, Pairs) and not isinstance(records, Phylogeny):
        names = [f"{side}.{trait}" for side in ("ancestor", "descendant") for trait in records.traits]
        rows = [before + after for before, after in zip(records.bits(records.ancestors), rows, strict=True)]
    writer.writerow([*columns, *names])
    writer.writerows([*keys, *bits] for *keys, bits in zip(*columns.values(), rows, strict=True))
    return out.getvalue()


def to_text(records: Records, suffix: str) -> str:
    """Bit strings for unclustered pairs, and for such snapshots unless the suffix is .csv or .tsv. Else a table."""
    if isinstance(records, PartialOrders):
        raise Refusal(
            f"{records.source} holds partial orders, and a table of its final states would lose them. Give its name to "
            "fit or compare, or take the records' states and orders in Python."
        )
    if isinstance(records, Phylogeny):
        tree = records.tree
        return _table(records, {"id": np.array([guard(str(name)) for name in tree.tip_names])}, tree.tip_states, suffix)
    as_bits = isinstance(records, Pairs) or (not records.shows_order and suffix not in (".csv", ".tsv"))
    if as_bits and records.clusters is None:
        return write_bits(records)
    owners = records.owners
    columns = {"id": owners + 1}
    if records.times is not None:
        columns["time"] = np.array([np.format_float_positional(time, trim="-") for time in records.times])
    elif isinstance(records, Series):
        columns["time"] = np.arange(len(owners)) - np.searchsorted(owners, owners) + 1
    return _table(records, columns, records.states, suffix)


def to_newick(tree: Tree) -> str:
    """With quoted names, and lengths that read back exactly."""
    names = dict(zip(tree.tips.tolist(), tree.tip_names, strict=True))
    lengths = [""] * len(tree.parents) if tree.lengths is None else [f":{length!r}" for length in tree.lengths.tolist()]
    parts: list[str] = []
    unclosed = [-1]
    for node, parent in enumerate(tree.parents.tolist()):
        while unclosed[-1] != parent:
            parts.append(")" + lengths[unclosed.pop()])
        if node > parent + 1:
            parts.append(",")
        if node in names:
            parts.append("'" + str(names[node]).replace("'", "''") + "'" + lengths[node])
        else:
            parts.append("(")
            unclosed.append(node)
    return "".join([*parts, *(")" + lengths[node] for node in unclosed[:0:-1]), ";\n"])


def to_files(records: Records, path: Path) -> tuple[dict[Path, bytes], list[str]]:
    """The content of `path` and of any file of a tree beside it, and the options that read them."""
    files = {path: to_text(records, path.suffix.lower()).encode()}
    options = ["--id", "id", "--time", "time"] if isinstance(records, Series) else []
    if isinstance(records, Phylogeny):
        if path.suffix.lower() == ".nwk":
            raise Refusal(f"{path}: name the table of tips, such as tips.csv. The tree is written beside it.")
        files[path.with_suffix(".nwk")] = to_newick(records.tree).encode()
        options += ["--tree", str(path.with_suffix(".nwk"))]
    if records.clusters is not None:
        options += ["--cluster", "cluster", *(["--pairs", "ancestor.*,descendant.*"] * isinstance(records, Pairs))]
    if records.losses:
        options.append("--losses")
    return files, options
