"""--group, --cluster and --covariate: the columns that say something of each individual, and what their cells mean."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from shlex import quote
from typing import Literal, NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.data.covariates import Covariates
from hyperbench.data.records import Phylogeny, Records, Series
from hyperbench.errors import Refusal, TooLarge, nearest
from hyperbench.io import metadata, thresholds, values
from hyperbench.io.columns import Columns, fits, matching, numbered
from hyperbench.io.metadata import Column, Finder, Metadata
from hyperbench.io.options import ReadOptions
from hyperbench.io.rows import Rows, with_notes
from hyperbench.io.thresholds import Threshold
from hyperbench.wording import counted, listing

NO_GROUP = ""
MOST_CATEGORIES = 50  # of one covariate
# R's least and greatest of no values, what cBioPortal and the GDC write, and a spreadsheet's errors.
_NO_VALUE = re.compile(r"[+-]?inf|\[(not .*|unknown|discrepancy)\]|not (available|reported)|'?--|#[a-z/0]+[!?]")
_DASH = re.compile(r"[-.–—]")  # It is no cluster and no number, but may be a category, beside +.
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([\s,.']\d{3})+([.,]\d+)?")
_LARGEST_CODE = 12  # of the whole numbers that may name categories, beside names such as 3a


class Request(NamedTuple):
    """A column that an option names. cut: the --threshold that cuts it into two categories.

    unasked: the format has chosen it, so `name` is a pattern for `fits`, and the column need not be there.
    """

    option: Literal["group", "cluster", "covariate", "id", "time"]
    name: str
    cut: Threshold | None = None
    unasked: bool = False

    @property
    def finder(self) -> Finder:
        if self.unasked:
            return lambda names: [i for i, name in enumerate(names) if fits(self.name, name)][:1]
        return partial(matching, self.name)


def requests_of(options: ReadOptions, group: str | None, own_cluster: str | None) -> list[Request]:
    """own_cluster: the format's pattern for its column of relatives, which a tree makes needless."""
    cuts = {values.normal((cut := thresholds.parse(text)).name): cut for text in options.threshold}
    requests = [Request("covariate", name, cuts.get(values.normal(name))) for name in dict.fromkeys(options.covariate)]
    if group:
        requests.append(Request("group", group, cuts.get(values.normal(group))))
    if options.has_clusters and options.cluster:
        requests.append(Request("cluster", options.cluster))
    elif own_cluster and not (options.cluster or options.tree or options.keeps_rows):
        requests.append(Request("cluster", own_cluster, unasked=True))
    return requests


def group_names(texts: Array, cut: Threshold | None, source: str) -> Array:
    """Each text's category. Names that differ only in case, spacing or Unicode form are one, in its commonest spelling.

    A blank, NA or the like is `NO_GROUP`.
    """
    counts = Counter(texts.tolist())
    groups = {}
    for text, spelling in values.commonest_spellings(counts).items():
        name = values.unguard(spelling.strip())
        if values.meaning(name) in (values.BLANK, values.NOT_KNOWN) or _NO_VALUE.fullmatch(values.normal(name)):
            groups[text] = NO_GROUP
        elif cut is None:
            groups[text] = name
        elif (kind := cut.judge(name)) == values.TEXT:
            raise Refusal(f"{source}, column {cut.name}: --threshold needs numbers, and '{name[:60]}' is none.")
        else:
            side = cut if kind == values.PRESENT else cut.opposite()
            groups[text] = NO_GROUP if kind == values.NOT_KNOWN else f"{cut.name}{side}"
    return np.array([*map(groups.__getitem__, texts.tolist())], object)


def _cluster_names(column: Column) -> Array:
    """Kleborate writes ST258-1LV for a variant of ST258 at one locus, and 0 where it finds no sequence type."""
    none = "0" if fits("(.*__)?ST", column.name) else ""
    places, texts = numbered(column.texts.tolist())
    texts = ["" if text == none or _DASH.fullmatch(text) else re.sub(r"-\dLV$", "", text) for text in texts]
    return np.array(texts, object)[places]


def _without_codes(texts: Array, options: ReadOptions) -> Array:
    """A code of --missing is a missing covariate too, but for one character, since stage 2 is no unknown trait."""
    codes = [values.wildcard(code) for code in options.missing if len(code) > 1]
    places, distinct = numbered(texts.tolist())
    kept = ["" if any(code.match(values.normal(text)) for code in codes) else text for text in distinct]
    return np.array(kept, object)[places]


def _by_owner(request: Request, column: Column, keys: Array, owners: Array, texts: Array) -> Array:
    """The one value for each of `keys`, which any of the `texts` with that owner may give."""
    value_of: dict[str, str] = {}
    for owner, text in zip(owners.tolist(), texts.tolist(), strict=True):
        if owner and text != NO_GROUP and value_of.setdefault(owner, text) != text:
            fault = "is in two groups" if request.option == "group" else f"has two values of {column.name}"
            mend = "Give it one, such as the first." if request.option == "covariate" else "Give it one."
            raise Refusal(f"{column.source}: {owner} {fault}, '{value_of[owner]}' and '{text}'. {mend}")
    return np.array([value_of.get(key, NO_GROUP) for key in keys.tolist()], object)


def _row_values(request: Request, column: Column, rows: Rows, options: ReadOptions) -> Array:
    """Each row's text, or `NO_GROUP`. All of an individual's rows get the value that any of them has."""
    texts, names_rows = column.texts, request.option in ("id", "time")
    if request.option == "cluster":
        texts = _cluster_names(column)
    elif request.option == "covariate":
        texts = _without_codes(texts, options)
    if not names_rows:
        texts = group_names(texts, request.cut, column.source)
    if column.keys is not None and column.owners is not None:
        texts = _by_owner(request, column, column.keys, column.owners, texts)
    if rows.id and not names_rows:
        texts = _by_owner(request, column, rows.identifiers[rows.id], rows.identifiers[rows.id], texts)
    return texts


def _with_clusters(records: Records, request: Request, name: str, texts: Array, individuals: Array) -> Records:
    """An individual with no value has no known relatives. individuals: a number for each row."""
    clusters, names = numbered(texts.tolist())
    alone = texts == NO_GROUP
    clusters = np.unique(np.where(alone, len(names) + individuals, clusters), return_inverse=True)[1]
    n_clusters, n_alone = clusters.max() + 1, len(np.unique(individuals[alone]))
    if n_clusters == individuals.max() + 1:
        return with_notes(records, "" if request.unasked else f"No two records share a value of {name}.")
    note = f"Records with the same {name} count as relatives, in {counted(n_clusters, 'cluster')}"
    note += f", of which {n_alone:,} are records with no {name}." if n_alone else "."
    note += " Give --cluster none to take them as independent." if request.unasked else ""
    return with_notes(replace(records, clusters=clusters), note)


def _number(text: str) -> float | None:
    text = values.normal(text)
    return np.nan if not text or _DASH.fullmatch(text) else values.number(re.sub(r"^([+-]?)(?=[.,])", r"\g<1>0", text))


def _numbers(texts: list[str], place: str) -> dict[str, float] | None:
    """Each distinct text's number, or None if they are categories, as the stages 1, 2, 3a and 3b are."""
    with_commas = [text for text in texts if "," in text]
    has_decimal_commas = not all(map(_THOUSANDS.fullmatch, with_commas))
    numbers = {text: number for text in texts if (number := _number(text)) is not None and not np.isinf(number)}
    for text in texts:
        if _THOUSANDS.fullmatch(text) and (text not in numbers or ("," in text and not has_decimal_commas)):
            raise Refusal(f"{place}: '{text}' may have a separator of thousands. Write the numbers without one.")
    if not (strays := [text for text in texts if text not in numbers]):
        return numbers
    known = [number for number in numbers.values() if not np.isnan(number)]
    if len(known) > len(strays) and any(number % 1 or abs(number) > _LARGEST_CODE for number in known):
        raise Refusal(
            f"{place}: '{strays[0][:60]}' is no number, unlike most of its values. Correct it, or give --missing "
            f"{quote(strays[0][:60])}. If the numbers are names, put a letter before each."
        )
    return None


def _covariate(name: str, texts: Array, source: str, options: ReadOptions) -> tuple[tuple[str, ...], Array]:
    """Its categories, the commonest first, or none if it holds numbers; and each row's value."""
    counts = Counter(texts.tolist())
    is_categorical = any(matching(known, [name]) for known in options.categorical)
    if not is_categorical and (numbers := _numbers(list(counts), f"{source}, column {name}")) is not None:
        return (), np.array([*map(numbers.__getitem__, texts.tolist())], np.float64)
    levels = sorted(counts.keys() - {NO_GROUP}, key=lambda level: (-counts[level], level))
    if len(levels) > MOST_CATEGORIES:
        raise TooLarge(
            f"{source}: the covariate {name} has {len(levels):,} categories ({listing(levels)}), and the limit is "
            f"{MOST_CATEGORIES}. Merge some. If they mark relatives, give --cluster; to compare them, run `contrast`."
        )
    index = {NO_GROUP: np.nan} | {level: float(i) for i, level in enumerate(levels)}
    return tuple(levels), np.array([*map(index.__getitem__, texts.tolist())], np.float64)


def _with_covariates(records: Records, texts: dict[str, Array], individuals: Array, options: ReadOptions) -> Records:
    levels, columns = zip(*(_covariate(name, texts[name], records.source, options) for name in texts), strict=True)
    parts = []
    for name, categories, column in zip(texts, levels, columns, strict=True):
        n_missing = len(np.unique(individuals[np.isnan(column)]))
        kind = f"categories: {listing(categories)}" if categories else "a number"
        parts.append(f"{name} ({kind}{f'; missing in {n_missing:,}' if n_missing else ''})")
    covariates = Covariates(tuple(texts), levels, np.column_stack(columns))
    return with_notes(replace(records, covariates=covariates), f"Covariates: {', '.join(parts)}.")


@dataclass(eq=False)
class Descriptions:
    """Finds the requested columns while a table is read, and gives them to its rows. The metadata's come first."""

    requests: list[Request]
    metadata: Metadata | None
    in_data: dict[Request, Column] = field(default_factory=dict)

    @classmethod
    def of(cls, options: ReadOptions, group: str | None, own_cluster: str | None) -> "Descriptions":
        requests = requests_of(options, group, own_cluster)
        if options.metadata is None:
            return cls(requests, None)
        finders = [request.finder for request in (*requests, *_id_and_time(options))]
        return cls(requests, Metadata.read(options.metadata, finders))

    def _place_in_metadata(self, request: Request) -> int | None:
        return self.metadata.find(request.finder) if self.metadata else None

    def take_from(self, columns: Columns, options: ReadOptions, prefix: str | None) -> tuple[Columns, ReadOptions]:
        """The columns and options that are left for the traits. prefix: as for `metadata.find`."""
        source, places = columns.grid.source, {}
        for request in self.requests:
            if (place := metadata.find(columns, request.finder, prefix)) is not None:
                places[request] = place
                name = metadata.without_prefix(columns.names, prefix)[place]
                self.in_data[request] = Column(name, columns.texts(place), source)
            elif not request.unasked and self._place_in_metadata(request) is None:
                raise self._not_found(request, columns, prefix)
        named = [name for name in (options.id, options.time, *options.long) if name]
        for request, place in places.items():
            if request.option == "group" and any(matching(name, columns.names) == [place] for name in named):
                raise Refusal(
                    f"{source}: the column {request.name} cannot be the group and also --id, --time or --long."
                )
        for request in _id_and_time(options):
            if not matching(request.name, columns.names) and self._place_in_metadata(request) is not None:
                self.requests.insert(0, request)
                options = options.model_copy(update={request.option: None})
        cuts = [request.cut for request in self.requests]  # these make no traits
        threshold = tuple(text for text in options.threshold if thresholds.parse(text) not in cuts)
        asked = [place for request, place in places.items() if not request.unasked]
        return metadata.split_off(columns, options.model_copy(update={"threshold": threshold}), asked, prefix)

    def _not_found(self, request: Request, columns: Columns, prefix: str | None) -> Refusal:
        source, names = columns.grid.source, metadata.without_prefix(columns.names, prefix)
        elsewhere = " If it is in another table, give that as --metadata."
        if self.metadata:
            source, names, elsewhere = self.metadata.source, [*self.metadata.names, *names], ""
        wanted = "its traits are in rows, so --{} needs one row" if columns.transposed else "--{} needs one column"
        hint = nearest(request.name, filter(None, names))
        return Refusal(f"{source}: {wanted.format(request.option)} named '{request.name}'. {hint}{elsewhere}")

    def _columns(self, rows: Rows, columns: Columns, options: ReadOptions) -> tuple[dict[Request, Column], str]:
        """Each request's column, if it has one, and a note."""
        located = {
            request: metadata.of_long_table(column, columns, options, rows) if options.long else column
            for request, column in self.in_data.items()
        }
        if not self.metadata:
            return located, ""
        places = {
            request: place for request in self.requests if (place := self._place_in_metadata(request)) is not None
        }
        not_keys = {place for request, place in places.items() if request.option not in ("cluster", "id")}
        if any(request.option == "time" for request in places):  # then a row of the metadata is no individual
            rows = replace(rows, id=None)
        joined, note = self.metadata.joined(rows, list(places.values()), not_keys)
        note += "" if places else " None of its columns is used, since no option names one."
        return located | dict(zip(places, joined, strict=True)), note

    def given_to(self, rows: Rows, columns: Columns, options: ReadOptions) -> Rows:
        """The rows with their groups, clusters and covariates. `columns` and `options` are what they were read from."""
        if not options.long:  # a patient's name may be both the cluster and what the metadata are joined on
            keys = {
                column.name: column.texts for request, column in self.in_data.items() if request.option == "cluster"
            }
            rows = replace(rows, identifiers=rows.identifiers | keys)
        located, note = self._columns(rows, columns, options)
        texts = {}
        for request in filter(located.__contains__, self.requests):
            texts[request], name = _row_values(request, located[request], rows, options), located[request].name
            if request.option in ("id", "time"):
                if rows.events or rows.records.shows_order:
                    raise Refusal(f"{rows.records.source}: --{request.option} cannot come from the metadata here.")
                rows = replace(rows, identifiers=rows.identifiers | {name: texts[request]})
                rows = replace(rows, id=name) if request.option == "id" else replace(rows, time=name)
        if not (texts or note):
            return rows
        records = with_notes(rows.records, note)
        individuals = numbered(rows.identifiers[rows.id].tolist())[0] if rows.id else np.arange(records.n_records)
        groups = {located[request].name: texts[request] for request in texts if request.option == "group"}
        for request in texts:
            name = located[request].name
            if request.option == "group":
                records = replace(records, groups=texts[request])
            elif request.option == "cluster" and not (request.unasked and name in groups):
                records = _with_clusters(records, request, name, texts[request], individuals)
        if covariates := {located[request].name: texts[request] for request in texts if request.option == "covariate"}:
            records = _with_covariates(records, covariates, individuals, options)
        return replace(rows, records=records)


def _id_and_time(options: ReadOptions) -> Sequence[Request]:
    """These too may be in the metadata."""
    return [Request(option, name) for option in ("time", "id") if (name := getattr(options, option))]


def groups_of(records: Records) -> Array:
    """The group of each snapshot, pair or series, or of each tip of a tree."""
    groups = records.tree.tip_groups if isinstance(records, Phylogeny) else records.groups
    if groups is None:
        raise Refusal(f"{records.source} has no columns, so none can give the groups. Give a table with a header.")
    return groups[records.last_rows] if isinstance(records, Series) else groups
