"""What describes a tool's format, the formats, and how a file is recognised as one. The first that fits is taken."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from hyperbench.errors import Refusal, nearest
from hyperbench.io import values
from hyperbench.io.columns import ROW_NUMBERS, Columns, fits, matching
from hyperbench.io.formats import matrices, tools
from hyperbench.io.grid import Grid, Head
from hyperbench.io.metadata import without_prefix
from hyperbench.io.options import ReadOptions
from hyperbench.io.rows import Rows

_PANGENOME_COLUMNS = (
    "Non unique Gene name|Annotation|No isolates|No sequences|Avg sequences per isolate|Genome Fragment"
    "|Order within Fragment|Accessory Fragment|Accessory Order with Fragment|QC|(Min|Max|Avg) group size nuc"
)
_GENE_COLUMNS = "Entrez Gene Id|Gene Id|Locus Id|Cytoband"
_PATIENT = "Patient ID"  # cBioPortal's, whose studies may have several samples of one patient
_NO_EMPTY_SAMPLES = "It lists no sample that has no {}, so such samples are missing from the records."


@dataclass(frozen=True)
class Format:
    """A tool's file, in terms of the general options. Entries for the files of one tool share a name."""

    name: str
    title: str
    options: ReadOptions = field(default_factory=ReadOptions)
    # What the file cannot show, or what else a user should know.
    caveat: str = ""

    # It is recognised by an extension; by a header with a column that `fits` each pattern, and rows below it that
    # pass `confirm`; or, if it is no table, by a regular expression for the start of its text.
    extensions: tuple[str, ...] = ()
    header: tuple[str, ...] = ()
    confirm: Callable[[Head], bool] = lambda _: True
    start: str | None = None

    # Patterns for the column that names the rows, for those that are neither traits nor records, and for a prefix to
    # cut from the columns' names.
    row_names: str | None = None
    leave_out: str | None = None
    prefix: str | None = None
    # A pattern for the column, in the file or in its metadata, whose equal values mark relatives.
    cluster: str | None = None
    # For what the options cannot say. `parse` makes the table of a text that is none, and notes. `prepare` changes a
    # table before its header is found, and `conventions` afterwards, by the columns that fit `consults`.
    parse: Callable[[str, str, ReadOptions], tuple[Grid, list[str]]] | None = None
    prepare: Callable[[Grid], Grid] | None = None
    conventions: Callable[[Columns, ReadOptions], tuple[Columns, ReadOptions]] | None = None
    consults: tuple[str, ...] = ()
    # For a long table that shows orders: the rows with these added.
    ordered: Callable[[Rows, Columns, ReadOptions], Rows] = lambda rows, *_: rows
    alternate_lines: bool = False

    def header_row(self, head: Head) -> int | None:
        """The row that is this format's header, which only shorter rows, such as comments, may come before."""
        n_filled = [sum(map(bool, row)) for row in head]
        for i in range(n_filled.index(max(n_filled)) + 1 if head and self.header else 0):
            if all(any(fits(wanted, name) for name in head[i]) for wanted in self.header):
                return i
        return None

    def recognises(self, head: Head) -> bool:
        row = self.header_row(head)
        return row is not None and self.confirm(head[row:])

    def with_options(self, given: ReadOptions) -> ReadOptions:
        """The user's codes add to the format's, and the user's other options replace the format's."""
        if given.variant_class and self.name != "maf":
            raise Refusal(f"--variant-class chooses among the rows of a MAF, and this is {self.title}.")
        merged = self.options.model_dump() | given.model_dump(exclude_defaults=True)
        taken = values.given_codes(given)
        for option in ("present", "absent", "missing"):
            kept = [code for code in getattr(self.options, option) if values.normal(code) not in taken]
            merged[option] = (*getattr(given, option), *kept)
        return type(given).model_validate(merged)

    def _tidy(self, columns: Columns) -> Columns:
        if self.header and ROW_NUMBERS.fullmatch(columns.names[0]):
            columns = columns.without([0], "Left out")
        if self.prefix:
            columns = replace(columns, names=without_prefix(columns.names, self.prefix))
        if self.leave_out:
            dropped = [i for i, name in enumerate(columns.names) if fits(self.leave_out, name)]
            columns = columns.without(dropped, "Left out")
        if self.row_names:
            columns = columns.led_by(next((i for i, name in enumerate(columns.names) if fits(self.row_names, name)), 0))
        return columns

    def interpret(self, columns: Columns, options: ReadOptions, given: ReadOptions) -> tuple[Columns, ReadOptions]:
        """The columns as the tool means them, and the options to read them by.

        options: those of `with_options`. given: the user's own.
        """
        columns = self._tidy(columns)
        # To ignore a column that the conventions consult is to turn its rule off.
        waived = [name for name in options.ignore if any(fits(pattern, name) for pattern in self.consults)]
        columns = columns.without([i for name in waived for i in matching(name, columns.names)], "Ignored")
        ignore = tuple(name for name in options.ignore if name not in waived)
        options = options.model_copy(update={"ignore": ignore, "trait": options.trait if given.trait else ()})
        if self.conventions:
            columns, options = self.conventions(columns, options)
        if given.trait:
            return columns, options
        # Versions of a tool differ, so a file need not have all the format's traits.
        traits = tuple(pattern for pattern in self.options.trait if matching(pattern, columns.names))
        return columns, options.model_copy(update={"trait": traits or self.options.trait})

    def note(self) -> str:
        return f"It was read as {self.title} (--format {self.name}). {self.caveat}".strip()


def _has_dashes(head: Head) -> bool:
    """A table that was turned into 0/1 may keep a tool's names, and is no longer in its format."""
    return any("-" in row for row in head[1:])


def _is_matrix(head: Head) -> bool:
    """Whether genes seldom repeat and the samples' cells are numbers, unlike in a list of genes and samples."""
    gene = next(i for i, name in enumerate(head[0]) if fits("Gene|Hugo Symbol", name))
    genes = [row[gene] for row in head[1:] if gene < len(row) and row[gene]]
    others = f"{ROW_NUMBERS.pattern}|Gene|Hugo Symbol|{_GENE_COLUMNS}"
    samples = [i for i, name in enumerate(head[0][:100]) if not fits(others, name)]
    is_text = [values.meaning(row[i]) == values.TEXT for row in head[1:] for i in samples if i < len(row)]
    return 2 * sum(is_text) < len(is_text) and 2 * len(set(genes)) >= len(genes)


def _starts_with_genes(head: Head) -> bool:
    """A column named Gene may also be a trait, or stand beside the records' names."""
    first = next(i for i, name in enumerate(head[0]) if not ROW_NUMBERS.fullmatch(name))
    is_name = [values.meaning(row[first]) >= values.NUMBER for row in head[1:] if first < len(row) and row[first]]
    return fits("Gene", head[0][first]) and 2 * sum(is_name) >= max(len(is_name), 1) and _is_matrix(head)


FORMATS = (
    Format(
        "roary",
        "Roary's or Panaroo's table of locus tags",
        ReadOptions(transpose=True, trait=("*",), absent=("", "NA")),  # pandas and R turn the blanks into NA
        header=("Gene", "Annotation", "Non unique Gene name|No isolates"),
        row_names="Gene",
        leave_out=_PANGENOME_COLUMNS,
        conventions=tools.panaroo,
    ),
    Format(
        "roary",
        "Roary's or Panaroo's matrix, with genes in rows",
        ReadOptions(transpose=True),
        extensions=(".rtab",),
        header=("Gene",),
        row_names="Gene",
        confirm=_starts_with_genes,
    ),
    Format(
        "kleborate",
        "Kleborate's results",
        ReadOptions(trait=("*_acquired", "Flq", "Col"), absent=("-",), missing=("Not Tested",)),
        "Its traits are the classes of resistance, by gene or by mutation, unless --trait names others.",
        header=("(.*__)?AGly_acquired",),
        confirm=_has_dashes,
        row_names="strain",
        prefix=".*__",  # version 3 puts the module before each name
        cluster="ST",
        conventions=tools.kleborate,
    ),
    Format(
        "abricate",
        "abricate's report",
        ReadOptions(long=("#FILE", "GENE")),
        _NO_EMPTY_SAMPLES.format("hit"),
        header=("#FILE", "SEQUENCE", "GENE"),
    ),
    Format(
        "abricate",
        "abricate's summary",
        ReadOptions(trait=("*",), absent=(".",)),
        "Every hit counts, however little of the gene it covers.",
        header=("X? FILE", "NUM FOUND"),
        row_names="X? FILE",
        leave_out="NUM FOUND",
    ),
    *(
        Format(
            "amrfinder",
            "AMRFinderPlus's report",
            ReadOptions(long=("Name", symbol.replace(" ", "*"))),
            f"Samples are named by the column Name, which its --name adds. {_NO_EMPTY_SAMPLES.format('hit')}",
            header=(symbol, "Class"),
            conventions=tools.amrfinder,
            consults=tools.AMRFINDER_COLUMNS,
        )
        for symbol in ("Gene symbol", "Element symbol")  # before and since version 4
    ),
    *(
        Format(
            "ncbi-isolates",
            "NCBI Pathogen Detection's table of isolates",
            ReadOptions(long=(isolate.replace(" ", "*"), genes.replace(" ", "*")), split=","),
            header=(isolate, genes),
            cluster="SNP cluster|PDS acc",
            conventions=tools.ncbi_isolates,
        )
        for genes in ("AMR genotypes", "AMR genotypes core")
        for isolate in ("target acc", "Isolate")  # on the FTP site, and in the Isolates Browser
    ),
    Format(
        "staramr",
        "staramr's summary",
        ReadOptions(long=("Isolate*ID", "Genotype"), split=",", absent=("Susceptible", "Sensitive")),
        header=("Isolate ID", "Genotype", "Quality Module|Predicted Phenotype"),
        cluster="Sequence Type",
        conventions=tools.staramr,
    ),
    Format(
        "tbprofiler",
        "TB-Profiler's collated results",
        # With --mark_missing, a star says that some of a drug's positions had too few reads.
        ReadOptions(trait=tuple(tools.TB_DRUGS.split()), absent=("-",), missing=("[*]-",)),
        header=("sample", "main lineage", "sub lineage"),
        confirm=_has_dashes,
        row_names="sample",
        cluster="sub lineage",
        conventions=tools.tbprofiler,
        consults=tools.TB_DEPTH_COLUMNS,
    ),
    Format(
        "maf",
        "a MAF",
        ReadOptions(long=("Tumor_Sample_Barcode", "Hugo_Symbol")),
        f"--variant-class chooses the classes of variant that count. {_NO_EMPTY_SAMPLES.format('variant')}",
        extensions=(".maf",),
        header=("Hugo_Symbol", "Tumor_Sample_Barcode"),
        cluster=f"{_PATIENT}|case id",
        conventions=tools.maf,
        consults=tools.MAF_COLUMNS,
    ),
    Format("vcf", "a VCF", header=("X? CHROM", "POS", "REF", "ALT", "FORMAT"), prepare=matrices.refuse_resaved_vcf),
    Format(
        "vcf",
        "a VCF",
        extensions=(".vcf",),
        start=r"\s*(##fileformat=VCF|(##.*\n)*#CHROM\t)",
        parse=matrices.from_vcf,
        consults=("FILTER",),
    ),
    Format(
        "cbioportal",
        "cBioPortal's sample matrix",
        caveat="It has 0 for a gene that was not profiled.",
        header=("study ID sample Id", "Altered"),
        leave_out="Altered",
        cluster=_PATIENT,
    ),
    Format(
        "cbioportal",
        "cBioPortal's alterations across samples",
        ReadOptions(trait=("*",), absent=("no alteration",), missing=("not profiled",)),
        header=("Sample ID", "Study ID", "Patient ID", "Altered"),
        row_names="Sample ID",
        leave_out="Study ID|Patient ID|Altered",
        cluster=_PATIENT,
        conventions=tools.cbioportal_queries,
    ),
    Format(
        "cbioportal",
        "cBioPortal's matrix, with genes in rows",
        ReadOptions(transpose=True),
        header=("Hugo Symbol",),
        confirm=_is_matrix,
        row_names="Hugo Symbol",
        leave_out=_GENE_COLUMNS,
        cluster=_PATIENT,
        conventions=tools.cbioportal_matrix,
    ),
    Format(
        "mutation-trees",
        "RECAP's lists of edges",
        ReadOptions(long=("Patient", "Mutation"), split=";"),
        start=r"\s*(\d+[ \t]*(#.*)?\n\s*){3}[A-Za-z]\S*[ \t]+\S+",
        parse=matrices.from_recap,
        conventions=tools.mutation_trees,
        ordered=tools.clone_trees,
    ),
    *(
        Format(
            "mutation-trees",
            "a table of mutation trees",
            ReadOptions(long=(patient.replace(" ", "*"), mutation.replace(" ", "*"))),
            header=(patient, mutation, "Node ID", "Parent ID"),
            conventions=tools.mutation_trees,
            consults=tools.TREE_COLUMNS,
            ordered=tools.clone_trees,
        )
        for patient in ("Patient", "Patient ID")  # FiTree has names beside TreeMHN's numbers
        for mutation in ("Mutation", "Mutation ID")
    ),
    Format(
        "cbn",
        "CBN's patterns",
        caveat="Its first column is the null event, which is no trait.",
        extensions=(".pat",),
        header=(r"\d+",),
        confirm=matrices.starts_with_its_size,
        prepare=matrices.patterns,
    ),
    Format(
        "hypertraps",
        "HyperTraPS's pairs, on alternate lines",
        ReadOptions(missing=("2",)),
        alternate_lines=True,
    ),
    Format("onsets", "a table of onset times", caveat="A blank is never."),
    Format(
        "nexus",
        "a NEXUS matrix",
        start=r"(?i)\s*(#nexus|begin\s+(data|characters|taxa)\s*;)",
        parse=matrices.from_nexus,
    ),
    Format(
        "phylip",
        "a PHYLIP matrix",
        extensions=(".phy", ".phylip"),
        start=r"\s*\d+[ \t]+\d+[ \t]*\n\s*\S*[A-Za-z]\S*[ \t]+[\w?-]{3,}",
        parse=matrices.from_phylip,
    ),
    Format("fasta", "a FASTA matrix", start=r"\s*>.*\n\s*[\w?. -]+(\n|$)", parse=matrices.from_fasta),
)
TABLE = Format("table", "a table")
NAMES = tuple(dict.fromkeys(entry.name for entry in (*FORMATS, TABLE)))


def candidates(options: ReadOptions) -> list[Format]:
    """The entries of --format, or else all that the other options leave possible."""
    if options.format is None:
        return [
            entry
            for entry in FORMATS
            if not (options.long and not entry.options.long) and not (options.id and entry.options.transpose)
        ]
    if (name := options.format.casefold().replace("panaroo", "roary")) not in NAMES:
        raise Refusal(f"--format {options.format} is none of {', '.join(NAMES)}. {nearest(name, NAMES)}")
    return [entry for entry in (*FORMATS, TABLE) if entry.name == name]


def without_preamble(text: str) -> str:
    """With empty lines for a MAF's long run of comments, which would put its header out of sight."""
    preamble = re.match(r'(?i)(?:"?#.*\n\s*){20,}+(?=.*Hugo.?Symbol)', text)
    return "\n" * preamble[0].count("\n") + text[preamble.end() :] if preamble else text


def by_start(text: str, options: ReadOptions) -> Format | None:
    return next((entry for entry in candidates(options) if entry.start and re.match(entry.start, text[:100_000])), None)


def by_header(head: Head, options: ReadOptions) -> Format | None:
    return next((entry for entry in candidates(options) if entry.recognises(head)), None)


def by_name(extension: str, options: ReadOptions) -> Format:
    """For a file whose content says nothing: the last entry of --format, or that of the extension, or none."""
    entries = [entry for entry in candidates(options) if options.format or extension in entry.extensions]
    return entries[-1] if entries else TABLE
