"""Tables that show the order of traits within individuals.

Visits and onset times become series. Several samples of one individual, and allele fractions, become partial orders.
The first part of this file puts times, such as dates and named visits, on one scale.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array, consecutive_ranges
from hyperbench.data.records import UNKNOWN, PartialOrders, Records, Series
from hyperbench.errors import Refusal
from hyperbench.io import limits, values
from hyperbench.io.columns import IDENTIFIER, Columns, fits, matching, numbered, one_column, select, spoken_for
from hyperbench.io.options import ReadOptions
from hyperbench.io.rows import SAME_IN_ALL, Events, Rows, with_notes
from hyperbench.io.values import ABSENT, BLANK, CODED_ABSENT, NOT_KNOWN, PRESENT
from hyperbench.wording import counted, first_few, listing

_NUMBERED = re.compile(r"([^\d.,/:-]*)(-?\d+(?:[.,]\d+)?(?:e[+-]?\d+)?)([^\d.,/:-]*)", re.ASCII)
_ISO = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?([ T]\d[\d:.+ Z-]*)?|\d{8}T.*", re.ASCII)
_TIME_OF_DAY = re.compile(r"(?<!\d)(\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?)$", re.ASCII)
_MONTH_DOT_YEAR = re.compile(r"(0?[1-9]|1[0-2])[.,](19|20)\d\d?")  # a spreadsheet writes 1.2010 as 1.201
_YEAR_DOT_MONTH = re.compile(r"(19|20)\d\d[.,](0?[1-9]|1[0-2])")
# If all times are like visit-2 or 2 years ago, a larger number may be earlier or later.
_EITHER_WAY = re.compile(r"\D*[^\W\d]-\d+\D*|.*\b(ago|before|prior)\b.*", re.IGNORECASE)
# The formats of dates that are all digits, by their length.
_COMPACT = {
    6: ("%Y%m", "%m%Y", "%y%m%d", "%d%m%y", "%m%d%y"),
    8: ("%Y%m%d", "%d%m%Y", "%m%d%Y"),
    12: ("%Y%m%d%H%M",),
    14: ("%Y%m%d%H%M%S",),
}
# The formats of other dates, once a space stands between each two fields and months' names have three letters.
_SPACED = (
    *("%d %m %Y", "%m %d %Y", "%Y %m %d", "%d %m %y", "%m %d %y", "%y %m %d"),
    *("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%m %Y", "%Y %m", "%b %Y", "%Y %b"),
)
_CENTURIES = (-25_567, 47_482)  # 1900 and 2100, in days since 1970
_HALF_CENTURY = 18_262
_SAMPLE = 500  # of the distinct times, on which a format is tried first
# In a table of onsets, these columns hold numbers or dates that are no onsets.
_NO_ONSET = re.compile(r"age|sex|gender|year|dob|.*(birth|follow.?up|censor).*")
_MAY_BE_TIME = re.compile(
    r"^([-+.]?\d|(day|week|month|year|visit)\W*\d|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W+\d)"
)
_FEWEST_COMPLETE = 5  # fewer individuals may all have a trait by chance
_NEVER = ("inf", "+inf", "never", "no", "none")
# The columns of a MAF that --fraction reads takes, and the names of a column of chromosomes.
READ_COUNTS = ("t (alt|var) count|Alt allele depth", "t ref count|Ref allele depth", "t depth")
CHROMOSOME = ("chromosome", "chrom", "chr")
_SEX_CHROMOSOME = re.compile(r"(?i)(chr)?(x|y|23|24)")
_Z = 3  # standard errors by which the earlier mutation's cell fraction must be larger
_MOST_CELLS = 1.1  # a larger cell fraction signals a change of copy number


class _Times(NamedTuple):
    """The position of each distinct text, or NaN for one that does not fit, and a note on how they were read."""

    positions: Array
    note: str = ""


def _days(texts: Sequence[str], date_format: str) -> Array:
    """Days since 1970, or NaN for a text that is no date in this format."""
    import pandas as pd

    # To pandas, "now" and "today" are dates in any format.
    with_digits = pd.Series([text if any(map(str.isdigit, text)) else "" for text in texts])
    dates = pd.to_datetime(with_digits, format=date_format, errors="coerce", utc=True)
    return np.asarray((dates.dt.tz_localize(None).to_numpy() - np.datetime64("1970-01-01")) / np.timedelta64(1, "D"))


def _numbers(texts: Sequence[str]) -> Array:
    """The numbers in texts that have the same words around them as the first has, such as 'week 2'."""
    positions, scales = np.full(len(texts), np.nan), []
    if all(map(_EITHER_WAY.fullmatch, texts)):
        return positions
    for i, text in enumerate(texts):
        parts = _NUMBERED.fullmatch(values.normal(text))
        if parts and not re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", parts[2]):  # 1,024 has two readings
            scales.append((parts[1].strip(), parts[3].strip().removesuffix("s")))
            if scales[-1] == scales[0]:
                positions[i] = float(parts[2].replace(",", "."))
    return positions


def _readings(texts: Sequence[str], formats: Sequence[str]) -> dict[str, Array]:
    """The days in those formats that fit most texts, if that is over half of them. One of each different reading."""

    def plausible(some: Sequence[str], date_format: str) -> Array:
        days = _days(some, date_format)
        return np.where((days >= _CENTURIES[0]) & (days < _CENTURIES[1]), days, np.nan)

    likely = [form for form in formats if np.isnan(plausible(texts[:_SAMPLE], form)).mean() < 0.5]
    days = {form: plausible(texts, form) for form in likely}
    fewest = min((np.isnan(reading).sum() for reading in days.values()), default=0)
    best = {reading.tobytes(): form for form, reading in reversed(days.items()) if np.isnan(reading).sum() == fewest}
    return {form: reading for form, reading in days.items() if form in best.values()}


def _digits(texts: Sequence[str]) -> list[str]:
    """The texts as digits if all are whole numbers, which pandas may have written as 20110203.0. Otherwise none."""
    numbers = [values.number(values.normal(text).lstrip("0") or "0") for text in texts]
    whole = [str(int(number)) for number in numbers if number is not None and number >= 0 and number.is_integer()]
    if len(whole) < len(texts):
        return []
    return [text if text.isascii() and text.isdecimal() else digits for text, digits in zip(texts, whole, strict=True)]


def _spaced(text: str) -> tuple[str, str]:
    """A date with a space between its fields, and its time of day."""
    date, *clock = _TIME_OF_DAY.split(values.normal(text))
    fields = re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", date))
    return " ".join(field if field.isdigit() else field[:3] for field in fields), clock[0] if clock else "0:00"


def _as_written(date_format: str, example: str) -> str:
    """A format of `_SPACED`, with the example's own separators."""
    separator = re.search(r"[-./]", example)
    return date_format.replace(" ", separator[0] if separator else " ")


def _dates(texts: Sequence[str], where: str) -> _Times | None:
    """The texts as dates, or None if they are none. Dates that have two readings are refused."""
    ask = f"{where}: '{texts[0]}' may be a date, and has more than one reading. Give --date-format"
    if 2 * sum(bool(_ISO.fullmatch(text)) for text in texts) > len(texts):
        days = _days([text if _ISO.fullmatch(text) else "" for text in texts], "ISO8601")
        return _Times(days, "Time is counted in days.")
    if all(map(_MONTH_DOT_YEAR.fullmatch, texts)):
        raise Refusal(f"{ask} '%m.%Y' for a month and a year, or --date-format number.")
    if all(map(_YEAR_DOT_MONTH.fullmatch, texts)) and max(map(len, texts)) == len("2011.10"):
        raise Refusal(f"{ask} '%Y.%m' for a year and a month, or --date-format number.")
    width, clocks = 0, []
    if digits := _digits(texts):
        width = max(map(len, digits))
        width += width == 7  # a spreadsheet drops the 0 of 03022011
        readings = _readings([text.zfill(width) for text in digits], _COMPACT.get(width, ()))
    elif not np.isnan(_numbers(texts)).any():
        return None
    else:
        dates, clocks = map(list, zip(*map(_spaced, texts), strict=True))
        readings = _readings(dates, _SPACED)
    if not readings:
        return None
    date_format, days = next(iter(readings.items()))
    if width == 6 and np.isnan(days).any():
        return None
    if width == 6 or (len(readings) > 1 and not np.isnan(days).any()):
        choices = " or ".join(f"'{_as_written(form, texts[0])}'" for form in readings)
        raise Refusal(f"{ask} {choices}{' or number' if width else ''}, or write dates like 2024-01-31.")
    if "%y" in date_format and np.nanmax(days) - np.nanmin(days) > _HALF_CENTURY:
        raise Refusal(f"{where}: its years have two digits, and their century is not certain. Write them with four.")
    if distinct := sorted(set(clocks) - {"0:00"}):
        fractions = dict(zip(distinct, _days([f"1970-01-01 {clock}" for clock in distinct], "mixed"), strict=True))
        days = days + np.array([fractions.get(clock, 0) for clock in clocks])
    return _Times(days, f"Dates are read as {_as_written(date_format, texts[0])}, and time is counted in days.")


def _positions(texts: list[str], where: str, options: ReadOptions) -> tuple[_Times, str]:
    """The distinct times on one scale, and the advice for one that does not fit."""
    if options.visits:
        positions = np.full(len(texts), np.nan)
        for position, name in sorted(enumerate(options.visits), key=lambda visit: ("*" not in visit[1], len(visit[1]))):
            positions[matching(name, texts)] = position
        note = "The visits are in the order of --visits, and have no times."
        return _Times(positions, note), "Add it to --visits."
    if options.date_format == "number":
        return _Times(_numbers(texts)), "Write all times as numbers."
    if options.date_format:
        # A spreadsheet drops the 0 of 03022011, and of 1.2010.
        if options.date_format in _COMPACT[8] + _COMPACT[6]:
            texts = [text.zfill(8 if options.date_format in _COMPACT[8] else 6) for text in _digits(texts) or texts]
        elif options.date_format == "%m.%Y":
            texts = [re.sub(r"[.,](\d{1,4})$", lambda year: f".{year[1]:0<4}", text) for text in texts]
        try:
            days = _days(texts, options.date_format)
        except (ValueError, re.error) as error:
            raise Refusal(f"--date-format '{options.date_format}' is no format for strptime ({error}).") from None
        return _Times(days, "Time is counted in days."), f"It is not written as {options.date_format}."
    if dates := _dates(texts, where):
        return dates, "Correct it, so that all the dates are written alike."
    return _Times(_numbers(texts)), (
        "Write all times as numbers or as dates like 2024-01-31, or give --date-format. If the visits have names, list "
        f"them in order with --visits A,B,C. They are {first_few([text[:60] for text in texts], 30)}."
    )


def _times(texts: list[str], where: Callable[[int], str], options: ReadOptions) -> _Times:
    """Distinct texts as times. `where` gives the place of each in the file, for the refusal of one that is none."""
    for i, text in enumerate(texts):
        if values.meaning(text) in (BLANK, NOT_KNOWN):
            raise Refusal(f"{where(i)}: the visit has no time. Fill it in, or delete the row.")
    times, advice = _positions(texts, where(0), options)
    if (unfit := ~np.isfinite(times.positions)).any():
        i = int(unfit.argmax())
        raise Refusal(f"{where(i)}: '{texts[i][:60]}' cannot be put in order for certain. {advice}")
    return times


def _individuals(table: Rows) -> tuple[Array, list[str]]:
    """Each row's individual, and their names."""
    records = table.records
    if table.id is None:
        raise Refusal(f"{records.source}: --time needs --id, the column that says whose visit a row is.")
    ids = table.identifiers[table.id]
    individuals, names = numbered(ids.tolist())
    if blanks := values.NO_NAME.intersection(names):
        row = int((ids == min(blanks)).argmax())
        raise Refusal(f"{records.source}, {records.place(row)}: column {table.id} is empty. Fill it in.")
    return individuals, names


def from_visits(table: Rows, time: str, options: ReadOptions) -> Series:
    """A row is one visit of an individual, and the column `time` puts the visits in order."""
    records, (individuals, _) = table.records, _individuals(table)
    places, texts = numbered(table.identifiers[time].tolist())

    def where(place: int) -> str:
        return f"{records.source}, {records.place(int((places == place).argmax()))}, column {time}"

    positions, note = _times(texts, where, options)
    times = positions[places]
    order = np.lexsort((times, individuals))
    records, individuals = records.take(order), individuals[order]
    clash = (np.diff(individuals) == 0) & (np.diff(times[order]) == 0) & np.diff(records.states, axis=0).any(axis=1)
    if clash.any():
        row = int(clash.argmax())
        raise Refusal(
            f"{records.source}, {records.place(row)} and {records.place(row + 1)}: two different states at the same "
            f"{table.time}. Give each its own time, or merge the two rows."
        )
    fields = with_notes(records, note).shared_fields()
    return Series(**fields, individuals=individuals, times=None if options.visits else times[order])


def _pairs_within(earlier: Array, later: Array) -> tuple[Array, Array]:
    """Every two positions, one in each of these sorted arrays of records, that have the same record."""
    second, first = consecutive_ranges(np.searchsorted(later, earlier), np.searchsorted(later, earlier, "right"))
    return first, second


def from_samples(table: Rows) -> Records:
    """A row is one of an individual's samples. Traits that all of them have came before those that some lack.

    An unknown value orders nothing. If no individual has two samples, the rows stay snapshots.
    """
    samples, (individuals, names) = table.records, _individuals(table)
    if len(names) == len(individuals):
        return samples
    order = np.argsort(individuals, kind="stable")
    starts = np.searchsorted(individuals[order], np.arange(len(names)))
    has, lacks, unknown = (np.logical_or.reduceat(samples.states[order] == value, starts) for value in (1, 0, UNKNOWN))
    (shared_by, shared), (private_to, private) = np.nonzero(has & ~lacks & ~unknown), np.nonzero(has & lacks)
    first, second = _pairs_within(shared_by, private_to)
    note = (
        f"The {len(individuals):,} rows are samples of {counted(len(names), 'individual')}: what all of one's samples "
        "share came before what only some have. If they are visits, give --time."
    )
    states = np.where(has | lacks, has, np.int8(UNKNOWN))
    finals = replace(samples.take(order[starts]), states=states, labels=np.array(names, object))
    orders = np.c_[shared_by[first], shared[first], private[second]]
    return PartialOrders(**with_notes(finals, note).shared_fields(), orders=orders)


def _onset_kinds(columns: Columns, cells: Array, options: ReadOptions) -> Array:
    """PRESENT for a time, ABSENT for never and NOT_KNOWN. R and pandas write a blank as NA, so that is never too."""
    kinds = np.full(len(columns.meanings), PRESENT, np.int8)
    codes = values.given_codes(options)
    for cell in columns.counts(cells):
        text, meaning = values.normal(columns.grid.texts[cell]), columns.meanings[cell]
        if meaning in (BLANK, NOT_KNOWN):
            is_coded = codes.get(text) == NOT_KNOWN or values.meaning(text) not in (BLANK, NOT_KNOWN)
            kinds[cell] = NOT_KNOWN if is_coded or text in ("?", "unknown") else ABSENT
        elif meaning == CODED_ABSENT or text in _NEVER:
            kinds[cell] = ABSENT
    return np.asarray(kinds[cells])


def _onset_columns(columns: Columns, options: ReadOptions) -> list[int]:
    """Those of --trait, or else those that hold times, and are neither identifiers nor flags of 0 and 1."""
    source, names = columns.grid.source, columns.names
    others = spoken_for(columns, options)
    chosen = select(options.trait, names, source, "trait") - others
    if chosen and "*" not in options.trait:
        return sorted(chosen)
    onsets = []
    for column in sorted(set(range(columns.transposed, len(names))) - others):
        name, cells = values.normal(names[column]), columns.grid.cells[:, column]
        is_time = _onset_kinds(columns, cells, options) == PRESENT
        texts = [text for text, _ in columns.tally(cells[is_time][:_SAMPLE])]
        n_times = sum(bool(_MAY_BE_TIME.search(values.normal(text)) or options.visits) for text in texts)
        is_flag = len(cells) > 2 and bool((columns.kinds[:, column] <= PRESENT).all())
        if not (IDENTIFIER.fullmatch(name) or _NO_ONSET.fullmatch(name) or is_flag) and 2 * n_times >= len(texts):
            onsets.append(column)
    if not onsets:
        raise Refusal(f"{source}: no column holds times of onset, as numbers or dates. Name them with --trait.")
    complete = (_onset_kinds(columns, columns.grid.cells[:, onsets], options) == PRESENT).all(axis=0)
    if complete.any() and len(columns.kinds) >= _FEWEST_COMPLETE and not (options.trait or options.keeps_rows):
        raise Refusal(
            f"{source}: every individual has a value in {listing([*map(columns.name, np.array(onsets)[complete])])}, "
            "as for an identifier or a measurement. Give --ignore for any that is no onset, --absent 0 if 0 means "
            "never, or --trait '*' if all are onsets."
        )
    return onsets


def with_onsets(columns: Columns, options: ReadOptions) -> tuple[Columns, ReadOptions]:
    """--format onsets: the columns with each time as present, and kept in `amounts`; and the options to read them by.

    The column of --time, the end of follow-up, is put on the same scale.
    """
    source = columns.grid.source
    if options.threshold or options.pairs or options.tree or options.fraction or options.present:
        raise Refusal(f"{source}: --format onsets takes no --threshold, --pairs, --tree, --fraction or --present.")
    if len(options.long) == 2:
        raise Refusal(f"{source}: onsets in a long table need their column. Give --long RECORD,TRAIT,TIME.")
    onsets = [one_column(options.long[2], columns, "long")] if options.long else _onset_columns(columns, options)
    timed = [*onsets, *([one_column(options.time, columns, "time")] if options.time else [])]
    cells = columns.grid.cells[:, timed]
    kinds = _onset_kinds(columns, cells, options)
    if not len(used := np.flatnonzero(np.bincount(cells[kinds == PRESENT]))):
        raise Refusal(f"{source}: no cell holds a time of onset.")

    def where(i: int) -> str:
        return columns.first_place(cells == used[i], timed)

    positions, note = _times([text.strip() for text in columns.grid.texts[used]], where, options)
    time_of = np.full(len(columns.meanings), np.nan)
    time_of[used] = positions
    amounts = time_of[cells[:, :1] if options.long else columns.grid.cells]
    if options.time:  # `from_onsets` finds it among the identifiers
        ends, which = np.unique(cells[:, -1], return_inverse=True)
        columns = columns.rewritten((slice(None), timed[-1]), [*map(repr, time_of[ends].tolist())], which)
    kinds = kinds[:, : len(onsets)]
    if options.long:  # a row with no time says no more than no row does
        kinds[kinds == ABSENT] = BLANK
    columns = replace(columns.with_values(onsets, kinds), amounts=amounts)
    traits = options.trait if options.long else tuple(columns.names[column] for column in onsets)
    blank_is_never = {"trait": traits, "absent": ("",), "missing": (), "losses": False}
    return columns.with_note(note) if note else columns, options.model_copy(update=blank_is_never)


def from_onsets(table: Rows, events: Events, options: ReadOptions) -> Series:
    """A visit for each distinct time of an individual's onsets, and for the end of its follow-up if that is later.

    A trait that is listed twice came at the earlier time. An individual with no time at all has one visit.
    """
    records = table.records
    if table.id and len(_individuals(table)[1]) < records.n_records:
        name = Counter(table.identifiers[table.id].tolist()).most_common(1)[0][0]
        raise Refusal(
            f"{records.source}: {name} is there more than once. Give each "
            "individual one row of onsets, and one end of follow-up."
        )
    onsets = np.full(records.states.shape, np.inf)
    np.minimum.at(onsets, (events.records, events.traits), events.amounts[:, 0])
    owners, traits = np.nonzero(np.isfinite(onsets))
    times = onsets[owners, traits]
    ends = table.identifiers[table.time].astype(float) if table.time else np.full(records.n_records, np.nan)
    if (late := times > ends[owners]).any():
        raise Refusal(
            f"{records.source}, {records.place(int(owners[late.argmax()]))}: {records.traits[traits[late.argmax()]]} "
            f"comes after {table.time}, the end of follow-up. Correct it, or leave out --time."
        )
    ends[np.isnan(ends) & np.isinf(onsets).all(axis=1)] = times.min() if len(times) else 0
    ended = np.flatnonzero(~np.isnan(ends))
    owners, times = np.r_[owners, ended], np.r_[times, ends[ended]]
    order = np.lexsort((times, owners))
    owners, times = owners[order], times[order]
    is_new = np.r_[True, (np.diff(owners) > 0) | (np.diff(times) > 0)]
    owners, times = owners[is_new], times[is_new]
    limits.check_shape(records.source, len(owners), records.n_traits)
    visits = records.take(owners)
    states = visits.states.copy()
    for trait, column in enumerate(onsets.T):
        states[(column[owners] > times) & (states[:, trait] == 1), trait] = 0
    always = [name for name, has in zip(records.traits, (records.states == 1).all(axis=0), strict=True) if has]
    note = f"Every individual has a time for {listing(always)}. Give --ignore for any that is no onset."
    notes = tuple(earlier for earlier in visits.notes if not earlier.startswith(SAME_IN_ALL))
    visits = with_notes(replace(visits, states=states, losses=options.losses, notes=notes), note if always else "")
    return Series(**visits.shared_fields(), individuals=owners, times=None if options.visits else times)


def _column_of_numbers(columns: Columns, column: int, whole: bool = False) -> Array:
    """NaN for a blank, NA, a dot or a dash. A number may end in a percent sign, and is then divided by 100.

    whole: they are counts, among which 1,500 must not pass for one and a half.
    """

    def parsed(text: str) -> float:
        """Or -1 for a text that is refused."""
        number = values.number(re.sub(r"^(?=[.,])", "0", values.normal(text).removesuffix("%").strip()))
        if text in (".", "-"):
            return np.nan
        if number is None or not 0 <= number < np.inf or (whole and number % 1):
            return -1
        return number / 100 if text.endswith("%") else number

    numbers = columns.apply(parsed, columns.grid.cells[:, column], float)
    numbers[np.isin(columns.kinds[:, column], (BLANK, NOT_KNOWN))] = np.nan
    if (numbers < 0).any():
        row, wanted = int((numbers < 0).argmax()), "a count in plain digits" if whole else "a number of 0 or more"
        raise Refusal(
            f"{columns.place(row, column)}: '{columns.text(row, column)[:60]}' is not {wanted}. "
            "Correct it, or give it to --missing."
        )
    return numbers


def _fractions_of_reads(columns: Columns) -> tuple[Array, Array]:
    """A MAF's allele fractions and depths. The depth is t_depth where there is no count of reference reads."""
    variant, reference, depth = (
        _column_of_numbers(columns, matches[0], whole=True)
        if (matches := [column for column, name in enumerate(columns.names) if fits(pattern, name)])
        else np.full(len(columns.kinds), np.nan)
        for pattern in READ_COUNTS
    )
    depth = np.where(np.isnan(reference), depth, variant + reference)
    if not (known := (depth > 0) & (variant <= depth)).any():
        raise Refusal(
            f"{columns.grid.source}: --fraction reads needs numbers in t_alt_count, and in t_ref_count or t_depth. "
            "For other columns, give --fraction COLUMN --depth COLUMN."
        )
    return np.divide(variant, depth, out=np.full(len(depth), np.nan), where=known), depth


def with_fractions(columns: Columns, fraction: str, options: ReadOptions) -> Columns:
    """--fraction: the columns with each row's allele fraction, read depth and copy number in `amounts`.

    With no column of copy numbers, a mutation on a sex chromosome orders nothing, since it may have one copy or two.
    """
    source = columns.grid.source
    if not options.long or options.id or options.time or options.tree or options.pairs or options.losses:
        raise Refusal(
            f"{source}: --fraction needs a row for each mutation, in a MAF or with --long SAMPLE,GENE. It takes no "
            "--id, --time, --tree, --pairs or --losses."
        )
    if fraction == "reads" and not options.depth:
        fractions, depths = _fractions_of_reads(columns)
    elif not options.depth:
        raise Refusal(f"{source}: --fraction needs --depth, the column of read depths, to tell fractions apart.")
    else:
        fractions = _column_of_numbers(columns, column := one_column(fraction, columns, "fraction"))
        depths = _column_of_numbers(columns, one_column(options.depth, columns, "depth"), whole=True)
        if (fractions > 1).sum() > (fractions <= 1).sum():
            fractions, columns = fractions / 100, columns.with_note(f"{columns.name(column)} is read as percentages.")
        if (fractions > 1).any():
            row = int((fractions > 1).argmax())
            raise Refusal(
                f"{columns.place(row, column)}: '{columns.text(row, column)}' is too large for an allele fraction. "
                "Write all from 0 to 1, or all as percentages."
            )
    copies = np.full(len(fractions), 2.0)
    for column in (column for name in CHROMOSOME for column in matching(name, columns.names)):
        copies[columns.apply(_SEX_CHROMOSOME.fullmatch, columns.grid.cells[:, column])] = np.nan
    if options.copy_number:
        given = _column_of_numbers(columns, one_column(options.copy_number, columns, "copy-number"))
        copies = np.where(np.isnan(given), copies, given)
    columns = replace(columns, amounts=np.c_[fractions, depths, copies])
    trait = one_column(options.long[1], columns, "long")
    if (unseen := (fractions == 0) & (columns.kinds[:, trait] != BLANK)).any():
        columns = columns.rewritten((unseen, trait), [""])
        columns = columns.with_note(f"Left out {counted(int(unseen.sum()), 'row')} whose allele fraction is 0.")
    return columns


def fraction_orders(records: Array, traits: Array, fractions: Array, depths: Array, copies: Array | float = 2) -> Array:
    """The orders that allele fractions show by the pigeonhole principle, as rows of (record, before, after).

    Each argument has an entry for each mutation: its record and trait, its allele fraction from 0 to 1, its read depth
    and its copy number. A mutation with a NaN orders nothing.

    The cell fraction is the allele fraction times the copy number, and a trait counts by its mutation with the largest.
    A came before B if the two sum to more than 1, so that they must share cells, and A's is larger by more than three
    binomial standard errors. A cell fraction above 1.1 orders nothing.
    """
    cell_fractions = fractions * copies
    with np.errstate(divide="ignore", invalid="ignore"):
        variances = np.square(copies) * fractions * (1 - fractions) / depths
    usable = np.flatnonzero(np.isfinite(variances))
    usable = usable[np.lexsort((-cell_fractions[usable], traits[usable], records[usable]))]
    largest = usable[(np.diff(records[usable], prepend=-1) != 0) | (np.diff(traits[usable], prepend=-1) != 0)]
    later = largest[cell_fractions[largest] <= _MOST_CELLS]
    earlier = later[cell_fractions[later] > 0.5]
    first, second = _pairs_within(records[earlier], records[later])
    a, b = earlier[first], later[second]
    share_cells = cell_fractions[a] + cell_fractions[b] > 1
    is_larger = cell_fractions[a] - cell_fractions[b] > _Z * np.sqrt(variances[a] + variances[b])
    return np.asarray(np.c_[records[a], traits[a], traits[b]][share_cells & is_larger])


def from_fractions(table: Rows, events: Events) -> PartialOrders:
    """A row is one sample, whose mutations are ordered by their allele fractions."""
    n_unusable = int((np.isnan(events.amounts).any(axis=1) | (events.amounts[:, 1] == 0)).sum())
    note = f"No order comes from {counted(n_unusable, 'mutation')} with no fraction or depth, or on a sex chromosome."
    records = with_notes(table.records, note if n_unusable else "")
    orders = fraction_orders(events.records, events.traits, *events.amounts.T)
    return PartialOrders(**records.shared_fields(), orders=orders)
