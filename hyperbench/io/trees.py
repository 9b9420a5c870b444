"""--tree and --root: a Newick or NEXUS tree is read and rooted, and its tips are matched to the rows of a table."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.data.phylogeny import Tree, lineages
from hyperbench.data.records import Phylogeny, tree_records
from hyperbench.errors import Refusal, nearest
from hyperbench.io import limits
from hyperbench.io.rows import Rows, join_columns
from hyperbench.wording import counted, listing

_WORD = re.compile(r"'(?:[^']|'')*'|[^\s,/=']+(?:'[^\s,/=']*)*|[,/=]")
_NEXT = re.compile(r"(?<![^\s,(=\]])'(?:[^']|'')*'|\[&[RrUu]\]|[\[;]")
_BRACKET = re.compile(r"[\[\]]")
_COMMAND = re.compile(r"(\s*)(\w*)(.*)", re.DOTALL)
_TREE_NAME = re.compile(r"(?:'(?:[^']|'')*'|[^='])*=")
_ROUNDING = 1e-9  # of the longest path: a midpoint this near to a node is on it
_IQ_TREE_NAME = re.compile(r"[\w .|/+-]+", re.ASCII)  # the characters that it may keep


# The commands of NEXUS (Maddison, Swofford & Maddison 1997), which also hold character matrices


class Command(NamedTuple):
    """`block` and `name` are in lower case. `text` is all after the name, and starts in that `line`."""

    block: str
    name: str
    text: str
    line: int


def unquote(word: str) -> str:
    return word[1:-1].replace("''", "'") if word.startswith("'") else word


def _comment_end(text: str, start: int) -> int:
    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        depth += 1 if bracket[0] == "[" else -1
        if not depth:
            return bracket.end()
    return len(text)


def _statements(text: str) -> Iterator[str]:
    """The text between semicolons, with its line breaks. Of the comments, only [&R] and [&U] stay."""
    parts, at = [], 0
    while mark := _NEXT.search(text, at):
        parts.append(text[at : mark.start()])
        at = mark.end()
        if mark[0] == ";":
            yield "".join(parts)
            parts = []
        elif mark[0] == "[":
            at = _comment_end(text, mark.start())
            parts.append("\n" * text.count("\n", mark.start(), at))
        else:
            parts.append(mark[0])
    yield "".join([*parts, text[at:]])


def commands(text: str) -> Iterator[Command]:
    block, line = "", 1
    for statement in _statements(re.sub("#nexus", "", text, count=1, flags=re.IGNORECASE)):
        space, name, rest = _COMMAND.findall(statement)[0]
        if name.lower() == "begin":
            block = rest.strip().lower()
        elif name.lower() in ("end", "endblock"):
            block = ""
        else:
            yield Command(block, name.lower(), rest, line + space.count("\n"))
        line += statement.count("\n")


def items(text: str) -> list[list[str]]:
    """The words of each item of a list that commas divide."""
    listed: list[list[str]] = [[]]
    for word in _WORD.findall(text):
        if word == ",":
            listed.append([])
        else:
            listed[-1].append(unquote(word))
    return [words for words in listed if words]


# Tree files


class Shape(NamedTuple):
    """Each node's parent and length (NaN for none), in preorder, and the tips' names.

    `rooted` is what the file says, or None if it does not.
    """

    parents: Array
    lengths: Array
    tips: dict[int, str]
    rooted: bool | None = None


def _length(text: str) -> float:
    try:
        return float(text)
    except ValueError:  # R writes NA
        return np.nan


def _check_size(trees: list[str], path: Path) -> None:
    """Before any is parsed. Without its comments, a tree has one tip more than it has commas."""
    limits.check(path, len(trees), limits.TREES, "trees")
    limits.check(path, sum(tree.count(",") + 1 for tree in trees), limits.TIPS, "tips")


def _newick(text: str, path: Path) -> list[Shape]:
    import dendropy

    depth = sys.getrecursionlimit()
    sys.setrecursionlimit(depth + 2 * text.count("("))  # DendroPy recurses once for each level of the tree
    try:
        trees = dendropy.TreeList.get(
            data=text if text.endswith(";") else text + ";",
            schema="newick",
            preserve_underscores=True,
            edge_length_type=_length,
            extract_comment_metadata=False,
            suppress_leaf_node_taxa=True,  # as taxa, names that differ only in case would be one
        )
    except Exception as error:  # it raises many kinds on a broken file
        raise Refusal(f"{path}: not a Newick or NEXUS tree that can be read. {str(error)[:300]}") from None
    finally:
        sys.setrecursionlimit(depth)
    shapes = []
    for tree in trees:
        index = {node: i for i, node in enumerate(tree.preorder_node_iter())}
        parents = np.array([index.get(node.parent_node, -1) for node in index])
        tips = {i: node.label or "" for node, i in index.items() if node.is_leaf()}
        shapes.append(Shape(parents, np.array([node.edge.length for node in index], float), tips, tree.is_rooted))
    return shapes


def _nexus(text: str, path: Path) -> list[Shape]:
    """A tip is a key of TRANSLATE, or a name; or the number of a taxon, if the file lists its taxa."""
    taxa: dict[str, str] = {}
    translation: dict[str, str] = {}
    shapes: list[Shape] = []
    every_command = list(commands(text))
    _check_size([command.text for command in every_command if command.name in ("tree", "utree")], path)
    for command in every_command:
        if command.name == "taxlabels":
            listed = [name for words in items(command.text) for name in words]
            taxa = {str(i + 1): name for i, name in enumerate(listed)} | {name: name for name in listed}
        elif command.block == "trees" and command.name == "translate":
            translation = {words[0]: " ".join(words[1:]) for words in items(command.text)}
        elif command.block == "trees" and command.name in ("tree", "utree"):
            for shape in _newick(_TREE_NAME.sub("", command.text, count=1).strip(), path):
                tips = {node: translation.get(name, name) for node, name in shape.tips.items()}
                tips = {node: name if name != shape.tips[node] else taxa.get(name, name) for node, name in tips.items()}
                shapes.append(shape._replace(tips=tips, rooted=False if command.name == "utree" else shape.rooted))
    return shapes


def read_shapes(path: Path) -> list[Shape]:
    text = limits.read_text(path, limits.TREE_BYTES).strip()
    if re.match(r"(?i)#nexus", text):
        shapes = _nexus(text, path)
    else:
        _check_size([statement for statement in _statements(text) if statement.strip()], path)
        shapes = _newick(text, path)
    if not shapes:
        raise Refusal(f"{path}: it holds no tree.")
    return shapes


# Rooting


def _children(parents: list[int]) -> list[list[int]]:
    children: list[list[int]] = [[] for _ in parents]
    for node, parent in enumerate(parents):
        if parent >= 0:
            children[parent].append(node)
    return children


def _in_preorder(root: int, parents: list[int], lengths: list[float], tips: dict[int, str]) -> Shape:
    """The tree below `root`. A node with one child, as the old root may be, joins its two branches into one."""
    children = _children(parents)
    new_parents: list[int] = []
    new_lengths, new_tips = [], {}
    stack = [(root, -1, 0.0)]
    while stack:
        node, parent, length = stack.pop()
        if len(children[node]) != 1:
            if node in tips:
                new_tips[len(new_parents)] = tips[node]
            new_parents.append(parent)
            new_lengths.append(length)
            parent, length = len(new_parents) - 1, 0.0
        stack += [(child, parent, length + lengths[child]) for child in reversed(children[node])]
    return Shape(np.array(new_parents), np.array(new_lengths), new_tips, rooted=True)


def _tidy(shape: Shape) -> Shape:
    return _in_preorder(0, shape.parents.tolist(), shape.lengths.tolist(), shape.tips)


def _reroot(shape: Shape, node: int, height: float | None) -> Shape:
    """The root goes on `node` itself, or on a new node at that height on the branch above it."""
    parents, lengths = shape.parents.tolist(), shape.lengths.tolist()
    if height is not None and node > 0:
        parents.append(parents[node])
        lengths.append(lengths[node] - height)
        parents[node], lengths[node] = len(parents) - 1, height
        node = len(parents) - 1
    root, below, length = node, -1, 0.0
    while node >= 0:  # turn round each branch on the way to the old root
        above, next_length = parents[node], lengths[node]
        parents[node], lengths[node] = below, length
        below, node, length = node, above, next_length
    return _in_preorder(root, parents, lengths, shape.tips)


def root_on_tip(shape: Shape, name: str) -> Shape:
    """With that tip as the outgroup: the root is halfway along its branch."""
    shape = _tidy(shape)
    node = next(node for node, tip in shape.tips.items() if tip == name)
    return _reroot(shape, node, shape.lengths[node] / 2)


def root_at_midpoint(shape: Shape) -> Shape:
    """The root is halfway between the two tips that are farthest apart. Every branch needs a length."""
    shape = _tidy(shape._replace(lengths=np.maximum(shape.lengths, 0)))
    parents, lengths = shape.parents.tolist(), shape.lengths.tolist()
    heights, deepest, longest = [0.0] * len(parents), list(range(len(parents))), 0.0
    for node in range(len(parents) - 1, 0, -1):
        parent, reach = parents[node], heights[node] + lengths[node]
        longest = max(longest, heights[parent] + reach)
        if reach >= heights[parent]:
            heights[parent], deepest[parent] = reach, deepest[node]
    # The tip farthest from the old root ends a longest path, whose midpoint is therefore above that tip.
    node, left = deepest[0], longest / 2
    while node > 0 and left > lengths[node] - _ROUNDING * longest:
        node, left = parents[node], left - lengths[node]
    return _reroot(shape, node, left if left > _ROUNDING * longest else None)


# Tips and rows


def _key(name: str) -> str:
    """Newick writes a space as an underscore."""
    return " ".join(name.replace("_", " ").split())


def _loose_key(key: str) -> str:
    """Without case, and without the characters that some version of IQ-TREE replaces by an underscore."""
    return _key(re.sub(r"[^A-Za-z0-9.-]", "_", key)).lower()


def _keys_like(names: Iterable[str], wanted: set[str]) -> list[str]:
    """The names' keys. One that is not in `wanted` becomes the only unmatched key there that it may have been."""
    keys = [_key(name) for name in names]
    for simplified in (str.casefold, _loose_key):
        unmatched: dict[str, list[str]] = {}
        for key in wanted.difference(keys):
            if simplified is str.casefold or _IQ_TREE_NAME.fullmatch(key):
                unmatched.setdefault(simplified(key), []).append(key)
        alike = ([] if key in wanted or not key else unmatched.get(simplified(key), []) for key in keys)
        keys = [tips[0] if len(tips) == 1 else key for key, tips in zip(keys, alike, strict=True)]
    return keys


def _match(table: Rows, tips: dict[int, str], path: Path) -> tuple[dict[int, int], Array, list[str]]:
    """Each tip's row, from the identifier column that names the tips; that column; and notes."""
    records, wanted = table.records, {_key(name) for name in tips.values()} - {""}
    columns = {name: _keys_like(texts, wanted) for name, texts in table.identifiers.items() if table.id in (None, name)}
    most = max((len(wanted.intersection(keys)) for keys in columns.values()), default=0)
    if len(wanted.intersection(_keys_like(records.traits, wanted))) > most:
        raise Refusal(
            f"{records.source}: the tips of {path} match the names of the traits ({listing(records.traits)}), and not "
            "those of the records. Give --transpose if the traits are in rows, and leave it out if they are not."
        )
    if not (joined := join_columns(table, columns, {"tips": sorted(wanted)}, path)):
        raise Refusal(
            f"{records.source}: no column holds the names of the tips of {path} ({listing(list(tips.values()))}). "
            "Spell them the same way in both files."
        )
    best = joined[0]
    for source, keys in ((records.source, columns[best]), (path, map(_key, tips.values()))):
        name, times = Counter(key for key in keys if key in wanted).most_common(1)[0]
        if times > 1:
            raise Refusal(f"{source}: {name} is there {times} times. Each tip needs one name and one row.")
    row_of = {key: row for row, key in enumerate(columns[best]) if key}
    rows = {node: row_of[_key(name)] for node, name in tips.items() if _key(name) in row_of}
    names = table.identifiers[best]
    strays = [name for name, key in zip(names, columns[best], strict=True) if key not in wanted]
    rowless = [name for node, name in tips.items() if node not in rows]
    notes = [
        f"Left out {counted(len(which), noun)} with no {other}: {listing(which)}."
        for which, noun, other in ((strays, "row", "tip"), (rowless, "tip", "row"))
        if which
    ]
    if renamed := [names[row] for row in rows.values() if _key(names[row]).casefold() != columns[best][row].casefold()]:
        notes.append(
            f"Matched {counted(len(renamed), 'name')} to tips with _ for other characters: {listing(renamed)}."
        )
    return rows, names, [f"Tips are matched to the column {best}.", *notes]


def _rooted(shape: Shape, root: str | None, path: Path) -> tuple[Shape, list[str]]:
    """The tree as --root asks, and notes. It is rooted whole, since an outgroup need not have a row."""
    if root is None:
        n_branches = int((shape.parents == 0).sum())
        if shape.rooted or (shape.rooted is None and n_branches < 3):
            return shape, []
        why = "is marked as unrooted" if shape.rooted is False else f"has {n_branches} branches at its root"
        return shape, [
            f"The tree {why}, so its root may be arbitrary, and the result depends on the root. "
            "Set it with --root TIP or --root midpoint."
        ]
    if root == "midpoint":
        if _usable_lengths(shape.lengths)[0] is None:
            raise Refusal(f"{path}: --root midpoint needs a length for every branch. Name an outgroup with --root TIP.")
        return root_at_midpoint(shape), ["The tree was rooted at its midpoint."]
    by_key = {_key(name): name for name in shape.tips.values()}
    if (key := _keys_like([root], set(by_key))[0]) not in by_key:
        raise Refusal(f"{path}: --root needs a tip or 'midpoint', not '{root}'. {nearest(root, by_key.values())}")
    return root_on_tip(shape, by_key[key]), [f"The tree was rooted on the branch to {by_key[key]}."]


def _usable_lengths(written: Array) -> tuple[Array | None, list[str]]:
    """Lengths as `Tree` holds them, and notes. `written` is NaN where the file has none."""
    branches = written[1:]
    if n_missing := int((~np.isfinite(branches)).sum()):
        note = f"No branch length is used, since {n_missing:,} of {len(branches):,} are missing."
        return None, [note] if n_missing < len(branches) else []
    if not (branches > 0).any():
        return None, ["No branch length is used, since none is above 0."]
    n_negative = int((branches < 0).sum())  # neighbour joining gives some
    notes = [f"Read {counted(n_negative, 'negative branch length')} as 0."] if n_negative else []
    return np.maximum(written, 0), notes


def _joining(shape: Shape, tips: Array) -> tuple[Array, Array]:
    """The parents and lengths of the tree that joins these tips. Its root is their latest common ancestor.

    So an outgroup with no row takes its stem with it. Nothing would say when a trait came on that stem, and its length
    would count as time in which little happened.
    """
    kept, parents = lineages(shape.parents, tips)
    root = min(int(np.argmax(np.bincount(parents[1:], minlength=len(parents)) != 1)), max(len(parents) - 2, 0))
    return parents[root:] - root, shape.lengths[kept][root:]


def _pairs(table: Rows, shape: Shape, path: Path, root: str | None) -> Phylogeny:
    snapshots = table.records
    shape, root_notes = _rooted(shape, root, path)
    rows, names, notes = _match(table, shape.tips, path)
    parents, written = _joining(shape, np.array(list(rows)))
    lengths, length_notes = _usable_lengths(written)
    tip_rows = np.array(list(rows.values()))
    groups = None if snapshots.groups is None else snapshots.groups[tip_rows]
    tree = Tree(parents, names[tip_rows], snapshots.states[tip_rows], lengths, groups)
    pairs = tree_records(tree, snapshots.traits, snapshots.losses)
    if not pairs.n_records:
        raise Refusal(f"{snapshots.source}: no records, since no trait changes on any branch of {path}.")
    notes = [*snapshots.notes, *notes, *root_notes, *length_notes, *pairs.notes]
    return replace(pairs, source=snapshots.source, notes=tuple(notes))


def to_pairs(table: Rows, path: Path, root: str | None) -> Phylogeny:
    if table.time:
        raise Refusal(f"{table.records.source}: give either --tree or --time, since a tip has one state.")
    first, *others = (_pairs(table, shape, path, root) for shape in read_shapes(path))
    if not others:
        return first
    note = f"{path.name} holds {len(others) + 1} trees, which are fitted one by one; these figures are the first's."
    return replace(first, notes=(*first.notes, note), other_trees=tuple(others))
