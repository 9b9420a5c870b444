"""A table of tips and a phylogeny, as one pair for each branch on which something changes."""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from hyperbench.arrays import Array, groups
from hyperbench.data import limits
from hyperbench.data.records import UNKNOWN, Records, Tree, counted
from hyperbench.data.table import Table, listing
from hyperbench.errors import Refusal

_CLADES = 20  # a cross-validation block holds at most about this share (one over it) of the pairs

Shape = tuple[Array, dict[int, str]]  # each node's parent, in preorder, and the tips' names


def _read_shapes(path: Path) -> list[Shape]:
    import dendropy

    text = limits.read_text(path, limits.TREE_BYTES).strip()
    limits.check(path, text.count(","), limits.TIPS, "tips")
    nexus = text[:6].upper() == "#NEXUS"
    # Newick tips stay plain labels. DendroPy recurses once for each level of the tree.
    options = {"case_sensitive_taxon_labels": False} if nexus else {"suppress_leaf_node_taxa": True}
    depth = sys.getrecursionlimit()
    sys.setrecursionlimit(depth + 2 * text.count("("))
    try:
        trees = dendropy.TreeList.get(
            data=text if nexus or text.endswith(";") else text + ";",
            schema="nexus" if nexus else "newick",
            rooting="force-rooted",
            preserve_underscores=True,
            suppress_edge_lengths=True,
            extract_comment_metadata=False,
            **options,
        )
    except Exception as error:  # it raises many kinds on a broken file
        raise Refusal(f"{path}: not a Newick or NEXUS tree that can be read. {str(error)[:300]}") from None
    finally:
        sys.setrecursionlimit(depth)
    limits.check(path, len(trees), limits.TREES, "trees")
    shapes = []
    for tree in trees:
        index = {node: i for i, node in enumerate(tree.preorder_node_iter())}
        parents = np.array([index.get(node.parent_node, -1) for node in index])
        shapes.append((parents, {i: (node.taxon or node).label or "" for node, i in index.items() if node.is_leaf()}))
    if not shapes:
        raise Refusal(f"{path}: it holds no tree.")
    return shapes


def _key(name: str) -> str:
    """Newick writes a space as an underscore."""
    return " ".join(name.replace("_", " ").split())


def _match(table: Table, tips: dict[int, str], path: Path) -> tuple[dict[int, int], Array, list[str]]:
    """Each tip's row, from the identifier column that names most tips; that column; and notes."""
    records, wanted = table.records, {_key(name) for name in tips.values()} - {""}
    columns = {
        name: [_key(text) for text in texts] for name, texts in table.identifiers.items() if table.id in (None, name)
    }
    best = max(columns, key=lambda name: len(wanted.intersection(columns[name])), default=None)
    if best is None or not wanted.intersection(columns[best]):
        raise Refusal(
            f"{records.source}: no column holds the names of the tips of {path} ({listing(list(tips.values()))}). "
            "Spell them the same way in both files."
        )
    for source, keys in ((records.source, columns[best]), (path, map(_key, tips.values()))):
        name, times = Counter(key for key in keys if key in wanted).most_common(1)[0]
        if times > 1:
            raise Refusal(f"{source}: {name} is there {times} times. Each tip needs one name and one row.")
    row_of = {key: row for row, key in enumerate(columns[best]) if key}
    rows = {node: row_of[_key(name)] for node, name in tips.items() if _key(name) in row_of}
    names = table.identifiers[best]
    strays = [name for name, key in zip(names, columns[best], strict=True) if key not in wanted]
    bare = [name for node, name in tips.items() if node not in rows]
    notes = [
        f"Left out {counted(len(which), noun)} with no {other}: {listing(which)}."
        for which, noun, other in ((strays, "row", "tip"), (bare, "tip", "row"))
        if which
    ]
    return rows, names, [f"Tips are matched to the column {best}.", *notes]


def _clades(parents: Array, changed: Array) -> Array:
    """A block for each node: small clades, and then the parts of the tree that are left between them."""
    most = max(changed.sum() // _CLADES, 1)
    pending, cut = changed.astype(np.int64), np.zeros(len(parents), np.bool_)
    for children in groups(parents)[:0:-1]:
        if (total := pending[children].sum()) >= most or parents[children[0]] == 0:
            cut[children] = True
        else:
            pending[parents[children[0]]] += total
    block = np.arange(len(parents))
    for node in np.flatnonzero(~cut)[1:].tolist():
        block[node] = block[parents[node]]
    return block


def _pairs(table: Table, shape: Shape, path: Path) -> Records:
    """An ancestor has a trait only if all the tips below it do, not counting those where it is unknown."""
    rows, names, notes = _match(table, shape[1], path)
    kept = np.zeros(len(shape[0]), np.bool_)
    for node in rows:
        while node >= 0 and not kept[node]:
            kept[node], node = True, shape[0][node]
    number = np.r_[kept.cumsum() - 1, -1]
    parents, tips, tip_rows = number[shape[0][kept]], number[list(rows)], np.array(list(rows.values()))
    observed = table.records.states[tip_rows]
    # The least known value below each node, with 2 for "none known".
    states = np.full((len(parents) + 1, table.records.n_traits), 2, np.int8)
    states[tips] = np.where(observed == UNKNOWN, 2, observed)
    for node in range(len(parents) - 1, 0, -1):
        np.minimum(states[parents[node]], states[node], out=states[parents[node]])
    states[-1] = 0  # above the root
    for node in np.flatnonzero((states == 2).any(axis=1)).tolist():
        states[node] = np.where(states[node] == 2, states[parents[node]], states[node])
    before, after = states[parents], states[:-1]
    changed = (before != after).any(axis=1)
    if not changed.any():
        raise Refusal(f"{table.records.source}: no records, since no trait changes on any branch of {path}.")
    after[tips] = observed
    labels = np.full(len(parents), "an inner branch", object)
    labels[tips] = names[tip_rows]
    notes.append(f"Left out {int((~changed[1:]).sum()):,} of {len(parents) - 1:,} branches as unchanged.")
    return replace(
        table.records,
        states=after[changed],
        ancestors=before[changed],
        clades=_clades(parents, changed)[changed],
        labels=labels[changed],
        lines=None,
        notes=(*table.records.notes, *notes),
        tree=Tree(parents, names[tip_rows], observed),
    )


def to_pairs(table: Table, path: Path) -> Records:
    if table.time:
        raise Refusal(f"{table.records.source}: give either --tree or --time, since a tip has one state.")
    first, *others = (_pairs(table, shape, path) for shape in _read_shapes(path))
    if not others:
        return first
    note = f"{path} holds {len(others) + 1} trees, which are fitted one by one; these figures are the first's."
    return replace(first, notes=(*first.notes, note), other_trees=tuple(replace(each, tree=None) for each in others))
