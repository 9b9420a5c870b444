"""The conventions of each tool's tables: which of their cells and rows a biologist would count.

The `conventions` of a format take the columns and the user's options, and return both, with the cells rewritten and a
note for whatever was left out. docs/tool-files.md gives the rules.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from shlex import quote

import numpy as np

from hyperbench.arrays import Array
from hyperbench.data.orders import CloneTrees
from hyperbench.data.records import PartialOrders
from hyperbench.errors import Refusal
from hyperbench.io import limits, values
from hyperbench.io.columns import Columns, fits, matching, one_column, select
from hyperbench.io.grid import Grid
from hyperbench.io.options import ReadOptions
from hyperbench.io.rows import Rows, with_notes
from hyperbench.io.series import READ_COUNTS
from hyperbench.io.values import ABSENT, BLANK, NOT_KNOWN
from hyperbench.wording import counted, listing

Test = Callable[[str], object]


def _column(columns: Columns, *patterns: str) -> int | None:
    """The first column whose name fits the first pattern that any fits."""
    return next((i for pattern in patterns for i, name in enumerate(columns.names) if fits(pattern, name)), None)


def _where(columns: Columns, column: int | slice | None, test: Test) -> Array:
    """Whether each cell passes a test, which is run once for each distinct text. None does in a missing column."""
    if column is None:
        return np.zeros(len(columns.kinds), np.bool_)
    return columns.apply(test, columns.grid.cells[:, column])


def _is(pattern: str) -> Test:
    """A test for these words, in any case and with any punctuation around them."""
    return lambda text: fits(f" ({pattern}) ", values.normal(text))


def _number(text: str) -> float:
    """NaN, which fails every comparison, if the text is none."""
    number = values.number(values.normal(text).removesuffix("%"))
    return np.nan if number is None else number


def _is_empty(text: str) -> bool:
    return text == "." or values.meaning(text) in (BLANK, NOT_KNOWN)


def _holds_finding(kinds: Array) -> Array:
    """Whether each cell names a gene or a mutation."""
    return ~np.isin(kinds, (ABSENT, NOT_KNOWN, BLANK))


def _without_rows(columns: Columns, trait: int, failing: Mapping[int | None, Array]) -> Columns:
    """Blanks the trait in some rows of a long table, which then only list their record.

    failing: for each column, the rows that its text rules out. A row is counted under the first such column.
    """
    left_out, notes = np.zeros(len(columns.kinds), np.bool_), []
    for column, rows in failing.items():
        if column is not None and (rows := rows & ~left_out).any():
            tally = columns.tally(columns.grid.cells[rows, column])
            texts = [f"{text[:45] or 'blank'} ({n:,})" for text, n in tally]
            notes.append(
                f"Left out {counted(int(rows.sum()), 'row')} whose {columns.names[column]} is {listing(texts)}."
            )
            left_out |= rows
    if left_out.all():
        advice = "To count rows whatever one of these columns says, name it with --ignore."
        raise Refusal(" ".join([f"{columns.grid.source}: no row counts.", *notes, advice]))
    return replace(columns.rewritten((left_out, trait), [""]), notes=(*columns.notes, *notes))


# Bacterial genomes

_LOCUS_TAGS = re.compile(r"\S*\d\S*([;\t].*)?")  # a tag is numbered, and has no space


def panaroo(columns: Columns, options: ReadOptions) -> tuple[Columns, ReadOptions]:
    """A gene is absent where every copy is a pseudogene, whose tag ends in _pseudo, or _stop in older versions."""
    # Every filled cell is a gene, so a column of remarks would be a genome that has them all.
    has_tags = _where(columns, slice(1, None), _LOCUS_TAGS.fullmatch).any(axis=0)
    is_remarks = ~has_tags & _holds_finding(columns.kinds[:, 1:]).any(axis=0) & has_tags.any()
    ignored = {column for pattern in options.ignore for column in matching(pattern, columns.names)}
    columns = columns.without(
        {*(1 + np.flatnonzero(is_remarks)).tolist()} - ignored, "Left out for holding no locus tag"
    )
    broken = _where(columns, slice(None), re.compile(r"(?i)([^;]*_(pseudo|stop)(_len)?\s*(;|$))+").fullmatch)
    broken[:, 0] = False  # the genes' names
    if not broken.any():
        return columns, options
    note = f"Taken as absent: {counted(int(broken.sum()), 'pseudogene')}, marked _pseudo or _stop."
    return columns.rewritten(broken, ["0"]).with_note(note), options


def kleborate(columns: Columns, options: ReadOptions) -> tuple[Columns, ReadOptions]:
    """A class is present by gene or by mutation, as in Kleborate's own num_resistance_classes.

    The two columns of a class stay apart if the options, or the fit that the file is read for, name either.
    """
    asked_for = (*options.trait, *options.ignore, *options.known_traits)
    for name in ("Flq", "Col"):
        genes, mutations = (_column(columns, f"{name} {cause}") for cause in ("acquired", "mutations"))
        if genes is None or mutations is None:
            continue
        both = [columns.names[genes], columns.names[mutations]]
        if any(matching(pattern, both) and not matching(pattern, [name]) for pattern in asked_for):
            continue
        cells, kinds, names = columns.grid.cells.copy(), columns.kinds.copy(), list(columns.names)
        decides = _holds_finding(kinds[:, mutations]) | (kinds[:, genes] == ABSENT)
        cells[decides, genes], kinds[decides, genes] = cells[decides, mutations], kinds[decides, mutations]
        names[genes] = name
        merged = replace(columns, grid=replace(columns.grid, cells=cells), kinds=kinds, names=names)
        columns = merged.without([mutations], f"Counted with {both[0]} as the trait {name}")
    return columns, options


AMRFINDER_COLUMNS = ("(Element )?Type", "Method", "(Element|Sequence) name")


def amrfinder(columns: Columns, options: ReadOptions) -> tuple[Columns, ReadOptions]:
    """Only intact resistance genes and known mutations count. Other types of gene do if they are asked for."""
    trait = one_column(options.long[1], columns, "long")
    type_, method, description = (_column(columns, pattern) for pattern in AMRFINDER_COLUMNS)
    other_type = _where(columns, None if options.trait else type_, _is("VIRULENCE|STRESS"))
    failing = {
        type_: other_type & ~_where(columns, trait, set(options.known_traits).__contains__),
        method: _where(columns, method, _is("INTERNAL STOP|FRAME SHIFT")),
        # With --mutation_all, it also lists the positions at which it found no known mutation.
        description: _where(columns, description, lambda text: text.endswith(("[WILDTYPE]", "[UNKNOWN]"))),
    }
    columns = _without_rows(columns, trait, failing)
    if n_partial := int((_where(columns, method, _is("PARTIAL.*")) & (columns.kinds[:, trait] != BLANK)).sum()):
        columns = columns.with_note(f"Taken as present: {counted(n_partial, 'partial hit')}.")
    if fits("(Sub)?class", columns.names[trait]) and not options.split:  # as in AMINOGLYCOSIDE/QUINOLONE
        options = options.model_copy(update={"split": "/"})
    return columns, options


def ncbi_isolates(columns: Columns, options: ReadOptions) -> tuple[Columns, ReadOptions]:
    """Each gene loses its tag, as in sul1=COMPLETE. MISTRANSLATION marks an internal stop, so that gene is absent."""
    trait = one_column(options.long[1], columns, "long")
    tally, lists, tags = columns.counts(columns.grid.cells[:, trait]), [], Counter[str]()
    for index, n_rows in tally.items():
        text = columns.grid.texts[index].strip(' "')
        for tag in re.findall(r"=(MISTRANSLATION|PARTIAL)", text.upper()):
            tags[tag] += n_rows
        intact = [gene for gene in text.split(",") if "=MISTRANSLATION" not in gene.upper()]
        lists.append(re.sub(r"(?i)=(COMPLETE|HMM|(POINT|PARTIAL)\w*)", "", ",".join(intact)))
    columns = columns.rewritten((slice(None), trait), lists, np.searchsorted(list(tally), columns.grid.cells[:, trait]))
    if tags["MISTRANSLATION"]:
        columns = columns.with_note(f"Left out {counted(tags['MISTRANSLATION'], 'hit')} marked MISTRANSLATION.")
    if tags["PARTIAL"]:
        columns = columns.with_note(f"Taken as present: {counted(tags['PARTIAL'], 'partial hit')}.")
    return columns, options


def staramr(columns: Columns, options: ReadOptions) -> tuple[Columns, ReadOptions]:
    """Isolates that fail its quality check stay: by default it fails every genome outside 4 to 6 Mb."""
    if n_failed := int(_where(columns, _column(columns, "Quality Module"), _is("Failed")).sum()):
        columns = columns.with_note(f"Kept {counted(n_failed, 'isolate')} that failed staramr's quality check.")
    return columns, options


TB_DRUGS = (
    "rifampicin rifapentine rifabutin isoniazid ethambutol pyrazinamide streptomycin fluoroquinolones moxifloxacin "
    "ofloxacin levofloxacin ciprofloxacin aminoglycosides amikacin capreomycin kanamycin cycloserine terizidone "
    "ethionamide prothionamide clofazimine para*aminosalicylic*acid delamanid pretomanid bedaquiline linezolid"
)
TB_DEPTH_COLUMNS = ("(target|region) median depth", "median coverage")
_TB_MIN_DEPTH = 10  # the default of TB-Profiler's --depth, below which it reports no variant


def tbprofiler(columns: Columns, options: ReadOptions) -> tuple[Columns, ReadOptions]:
    """In a sample with too few reads, a dash says nothing about the drug."""
    if (depth := _column(columns, *TB_DEPTH_COLUMNS)) is None:
        return columns, options
    failed = _where(columns, depth, lambda text: _number(text) < _TB_MIN_DEPTH)
    if fits("median coverage", columns.names[depth]):  # over the whole genome, so also 0 for good targeted reads
        failed &= _where(columns, _column(columns, "main lineage"), lambda text: text == "-" or _is_empty(text))
    if not failed.any():
        return columns, options
    dashes = np.zeros(columns.kinds.shape, np.bool_)
    for drug in (
        column for pattern in (*TB_DRUGS.split(), *options.trait) for column in matching(pattern, columns.names)
    ):
        dashes[:, drug] = failed & (columns.kinds[:, drug] == ABSENT)
    note = (
        f"A dash is taken as unknown in {counted(int(failed.sum()), 'sample')} whose {columns.names[depth]} is below "
        f"{_TB_MIN_DEPTH}: {listing(columns.texts(_column(columns, 'sample') or 0)[failed].tolist())}."
    )
    return columns.rewritten(dashes, ["?"]).with_note(note), options


# Tumours

_CHANGES_THE_PROTEIN = (
    # The nine classes that maftools calls non-synonymous, and their short forms
    "(Missense|Nonsense|Nonstop)( Mutation)?|(Frame Shift|In Frame)( Del| Ins)?|Splice Site|Translation Start Site"
    # The terms of VEP that vcf2maf turns into those nine
    "|((conservative )?missense|frameshift|protein altering|splice (acceptor|donor)|exon loss|initiator codon"
    "|coding sequence|rare amino acid) variant|stop (gained|lost)|start lost|transcript ablation"
    "|(conservative |disruptive )?inframe (insertion|deletion)"
    # Oncotator's, ANNOVAR's, and an internal tandem duplication
    "|Start Codon (SNP|Del|Ins)|Stop Codon (Del|Ins)|ITD"
    "|nonsynonymous SNV|stop(gain|loss)|startloss|splicing|(non)?frameshift (insertion|deletion|substitution)"
)
_LEAVES_THE_PROTEIN = (
    "Silent|synonymous( SNV)?|Splice Region|Targeted Region|De novo Start.*|Intron(ic)?|IGR|intergenic( region)?"
    "|[35] (UTR|Flank)|UTR[35]|(up|down)stream|(linc|nc)?RNA.*"
    "|.* variant|(TFBS|regulatory region|transcript|feature) .*"  # the rest of VEP's terms
)
_UPSTREAM = "5 Flank|upstream gene variant"
_CLASS_COLUMNS = ("Variant Classification", "Consequence")
# What rules a row out, by the column that says so.
_NO_SOMATIC_CALL: dict[str, Test] = {
    "Mutation Status": _is("Germline|LOH|Wild type|None|Post transcriptional modification"),
    "Validation Status": _is("Invalid|Wild type"),
    "FILTER": lambda text: not (_is("PASS|-")(text) or _is_empty(text)),
}
_FRACTION = "(t |tumou?r )?VAF|tumor f"
MAF_COLUMNS = (*_CLASS_COLUMNS, *_NO_SOMATIC_CALL, READ_COUNTS[0], _FRACTION)


def _terms(text: str) -> list[str]:
    """VEP gives a variant all the consequences that apply."""
    return [term.strip() for term in re.split("[,&;]", text)]


def _of_chosen_class(columns: Columns, column: int | None, patterns: tuple[str, ...]) -> Array:
    """Whether each row is of a class of --variant-class. The class `default` stands for those that count unasked."""

    def has_term(test: Test) -> Array:
        return _where(columns, column, lambda text: any(map(test, _terms(text))))

    source, named = columns.grid.source, [pattern for pattern in patterns if pattern.casefold() != "default"]
    if column is None:
        if named:
            raise Refusal(f"{source}: --variant-class needs a column Variant_Classification.")
        return np.ones(len(columns.kinds), np.bool_)
    terms = [
        term for index in columns.counts(columns.grid.cells[:, column]) for term in _terms(columns.grid.texts[index])
    ]
    is_known = _is(f"{_CHANGES_THE_PROTEIN}|{_LEAVES_THE_PROTEIN}")
    if not patterns and (others := sorted({term for term in terms if not (_is_empty(term) or is_known(term))})):
        raise Refusal(
            f"{source}: it is not clear whether variants of these classes change the protein: {listing(others)}. Give "
            f"--variant-class default to leave them out, and add any that count, as in "
            f"--variant-class {quote(others[0])}."
        )
    chosen = has_term({terms[i] for i in select(named, terms, source, "variant-class")}.__contains__)
    if not patterns or len(named) < len(patterns):
        chosen |= has_term(_is(_CHANGES_THE_PROTEIN))
        if (upstream := has_term(_is(_UPSTREAM))).any():  # TERT is activated through its promoter
            chosen |= upstream & _where(columns, _column(columns, "Hugo Symbol"), _is("TERT"))
    return chosen


def maf(columns: Columns, options: ReadOptions) -> tuple[Columns, ReadOptions]:
    """A row counts if it is a somatic call that passed its filters, has a read, and is of a chosen class."""
    trait = one_column(options.long[1], columns, "long")
    class_ = _column(columns, *_CLASS_COLUMNS)
    failing = {class_: ~_of_chosen_class(columns, class_, options.variant_class)}
    for pattern, test in _NO_SOMATIC_CALL.items():
        column = _column(columns, pattern)
        failing[column] = _where(columns, column, test)
    reads, fraction = _column(columns, READ_COUNTS[0]), _column(columns, _FRACTION)
    has_reads = _where(columns, reads, lambda text: _number(text) > 0)
    failing[reads] = _where(columns, reads, lambda text: _number(text) == 0)
    failing[fraction] = _where(columns, fraction, lambda text: _number(text) == 0) & ~has_reads  # it may be rounded
    failing[trait] = failing.get(trait, False) | (columns.kinds[:, trait] == NOT_KNOWN)  # outside any gene
    columns = _without_rows(columns, trait, failing)
    if not options.fraction and has_reads.any():
        columns = columns.with_note("Its read counts can order each sample's mutations: give --fraction reads.")
    return columns, options


def cbioportal_queries(columns: Columns, options: ReadOptions) -> tuple[Columns, ReadOptions]:
    """Each query has a column, such as TP53 or 'KRAS: MUT = DRIVER'. Later ones, such as 'TP53: MUT', split it by kind.

    The two look alike, so a column is left out only if earlier ones for its gene have all its altered samples.
    A gene's only query is named for the gene.
    """
    # A column that the user added never says "no alteration". Nor does a gene that is always altered, but its symbol
    # is in capitals.
    has_code = np.asarray(_where(columns, slice(None), _is("no alteration|not profiled")).any(axis=0))
    added = [name for name, coded in zip(columns.names[1:], has_code[1:], strict=True) if not (coded or name.isupper())]
    if not options.trait:
        options = options.model_copy(update={"ignore": (*options.ignore, *filter(None, added))})
    altered, repeats = _holds_finding(columns.kinds), []
    queries: dict[str, list[int]] = {}
    for column in sorted(range(1, len(columns.names)), key=lambda column: ":" in columns.names[column]):
        genes, colon, _ = columns.names[column].partition(":")
        earlier = queries.get(genes.strip())
        if colon and earlier and altered[altered[:, column]][:, earlier].any(axis=1).all():
            repeats.append(column)
        else:
            for gene in genes.split("/"):  # a merged track
                queries.setdefault(gene.strip(), []).append(column)
    names = list(columns.names)
    for gene, (column, *others) in queries.items():
        if not others and names[column].partition(":")[0].strip() == gene and names[column] not in options.trait:
            names[column] = gene
    return replace(columns, names=names).without(repeats, "Left out as parts of an earlier column"), options


def cbioportal_matrix(columns: Columns, options: ReadOptions) -> tuple[Columns, ReadOptions]:
    """Among copy-number levels, 1 is a shallow gain, and does not mean present unless the user says so."""
    if options.threshold or values.given_codes(options).get("1") is not None:
        return columns, options
    if _where(columns, slice(1, None), re.compile(r"-[12]([.,]0*)?").fullmatch).any():
        raise Refusal(
            f"{columns.grid.source}: it holds copy-number levels, from -2 to 2. Give --threshold '*>=2' for "
            "amplifications, --threshold '*<=-2' for deep deletions, or for both --present 2 --present -2 --absent 1 "
            "--absent -1."
        )
    return columns, options


# Mutation trees

TREE_COLUMNS = ("Node ID", "Parent ID", "Tree ID", "Mutation ID")
_is_healthy = _is("0|root|GL|germline|normal|wild type|WT")


def _node_names(columns: Columns, pattern: str) -> Array:
    """Each row's text in that column, in which 1 and 1.0 are the same. It is empty where the file has no value."""
    if (column := _column(columns, pattern)) is None:
        if pattern != "Tree ID":
            raise Refusal(f"{columns.grid.source}: mutation trees need a column {pattern.replace(' ', '_')}.")
        return np.full(len(columns.kinds), "", object)
    cells = columns.grid.cells[:, column]
    return columns.apply(lambda text: "" if _is_empty(text) else re.sub(r"^(-?\d+)[.,]0+$", r"\1", text), cells, object)


def mutation_trees(columns: Columns, options: ReadOptions) -> tuple[Columns, ReadOptions]:
    """TreeMHN gives the healthy cell a row, as its own parent and with mutation 0, which is no trait."""
    if options.tree or options.time or options.id or options.losses or options.fraction or len(options.long) != 2:
        raise Refusal(
            f"{columns.grid.source}: mutation trees take no --tree, --time, --id, --losses, --fraction or values."
        )
    trait = one_column(options.long[1], columns, "long")
    nodes, parents = _node_names(columns, "Node ID"), _node_names(columns, "Parent ID")
    healthy = _where(columns, trait, _is_healthy) | _where(columns, _column(columns, "Mutation ID"), _is("0( 0)?"))
    is_root = (nodes == parents) | (parents == "")
    return columns.rewritten((healthy & is_root, trait), [""]), options


def _from_the_root(rows: list[int], nodes: list[str], parents: list[str], grid: Grid) -> list[tuple[str, str | None]]:
    """One tree's nodes, each with its parent and after it. The parent is None at the top.

    The root is the node that is its own parent or has none; or it has no row, and is named 0, root or the like.
    """
    row_of: dict[str, int] = {}
    for row in rows:
        if not nodes[row]:
            raise Refusal(f"{grid.place(row)}: its Node_ID is empty. Name the node.")
        if parents[row_of.setdefault(nodes[row], row)] != parents[row]:
            raise Refusal(f"{grid.place(row)}: node {nodes[row]} has a second parent. Give each node of a tree one.")
    children: dict[str | None, list[str]] = defaultdict(list)
    root = None
    for node, row in row_of.items():
        parent = parents[row]
        if parent != node and parent in row_of:
            children[parent].append(node)
            continue
        if parent not in ("", node) and not _is_healthy(parent):
            raise Refusal(
                f"{grid.place(row)}: the parent {parent} is no node of this tree. Correct it, or add its row."
            )
        if (root := root or parent or node) != (parent or node):
            raise Refusal(f"{grid.place(row)}: this tree has two roots, {root} and {parent or node}. Give it one.")
        children[None].append(node)
    reached: list[tuple[str, str | None]] = [(node, None) for node in children[None]]
    for node, _ in reached:  # the list grows as it is walked: a breadth-first search
        reached += [(child, node) for child in children.get(node, ())]
    if len(reached) < len(row_of):
        visited = {node for node, _ in reached}
        node = next(node for node in row_of if node not in visited)
        while node not in visited:  # it may only hang from the cycle
            visited.add(node)
            node = parents[row_of[node]]
        raise Refusal(f"{grid.place(row_of[node])}: node {node} is its own ancestor. A tree has no cycle.")
    return reached


def clone_trees(rows: Rows, columns: Columns, options: ReadOptions) -> Rows:
    """Adds each individual's trees to the mutations that were read from the same long table."""
    records = rows.records
    assert records.labels is not None
    names, mutations = (
        [unicodedata.normalize("NFC", text) for text in columns.texts(one_column(name, columns, "long")).tolist()]
        for name in options.long
    )
    nodes, parents, tree_names = (_node_names(columns, pattern).tolist() for pattern in TREE_COLUMNS[:3])
    trait_of = {values.spelling_key(name): trait for trait, name in enumerate(records.traits)}
    forest: dict[str, dict[str, list[int]]] = {name: defaultdict(list) for name in records.labels.tolist()}
    for row, name in enumerate(names):
        if name:
            forest[name][tree_names[row]].append(row)
    clones: list[tuple[int, int, int]] = []  # parent, owner and tree
    gains: list[tuple[int, int]] = []  # clone and trait
    for owner, trees in enumerate(forest.values()):
        for tree, tree_rows in enumerate(trees.values()):
            mutated = {nodes[row] for row in tree_rows if mutations[row]}
            clone_of: dict[str | None, int] = {None: -1}
            for node, parent in _from_the_root(tree_rows, nodes, parents, columns.grid):
                if node in mutated:
                    clone_of[node] = len(clones)
                    clones.append((clone_of[parent], owner, tree))
                else:  # the healthy cell, or a clone that differs from its parent in nothing listed
                    clone_of[node] = clone_of[parent]
            for row in tree_rows:
                listed = mutations[row].split(options.split) if options.split else [mutations[row]]
                keys = map(values.spelling_key, listed)
                gains += [(clone_of[nodes[row]], trait_of[key]) for key in keys if key in trait_of]
    limits.check(
        records.source, len(clones) * records.n_traits, limits.CELLS, "values", "Keep fewer traits with --top."
    )
    gained = np.zeros((len(clones), records.n_traits), np.bool_)
    gained[tuple(np.array(gains, np.intp).reshape(-1, 2).T)] = True
    clone_parents, owners, tree_numbers = np.array(clones, np.intp).reshape(-1, 3).T
    all_trees = CloneTrees(clone_parents, gained, owners, tree_numbers)
    ordered = PartialOrders(**records.shared_fields(), orders=all_trees.orders(), clones=all_trees)
    n_uncertain = sum(len(trees) > 1 for trees in forest.values())
    note = f"There are several trees for {counted(n_uncertain, 'individual')}; an order counts if all of them show it."
    return replace(rows, records=with_notes(ordered, note if n_uncertain else ""))
