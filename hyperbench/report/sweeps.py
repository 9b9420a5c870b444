"""Finding the curves in an experiment: runs on datasets that differ in one numeric setting."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from hyperbench.experiment.results import Results

_AXES = {"n_traits": "traits (L)", "n_records": "records", "copies": "records"}


class Sweep(NamedTuple):
    """`runs` gains the columns x and line."""

    title: str
    axis: str
    runs: pd.DataFrame


def find_sweeps(results: Results, runs: pd.DataFrame, sizes_only: bool) -> list[Sweep]:
    members: dict[tuple[str, str, str], dict[int, float]] = {}
    for case, about in enumerate(results.cases):
        settings = about["settings"]
        for name in about["sizes"] if sizes_only else settings:
            if isinstance(settings[name], int | float) and not isinstance(settings[name], bool):
                rest = ", ".join(f"{key}={value}" for key, value in settings.items() if key != name)
                members.setdefault((about["family"], name, rest), {})[case] = settings[name]
    rows_of = runs.groupby("case").indices
    sweeps = []
    for (family, name, rest), cases in members.items():
        if len(present := [case for case in cases if case in rows_of]) > 1:
            part = runs.iloc[np.concatenate([rows_of[case] for case in present])]
            x = part.n_records if name == "copies" else part.case.map(cases)
            # Entries with one label, each for its own dataset, make one line.
            line = part.method if part.duplicated(["family", "case", "seed"]).any() else part.family
            sweeps.append(
                Sweep(f"{family}\n{rest}".strip(), _AXES.get(name, name), part.assign(x=x.astype(float), line=line))
            )
    return sweeps


def growth(sweep: Sweep, column: str) -> dict[str, str]:
    """Each line's fitted growth over its larger sizes, where overheads matter least."""
    rates = {}
    for line, runs in sweep.runs[~sweep.runs.bound].groupby("line", sort=False):
        # What a fit adds to the interpreter's memory is lost in the allocator's slack below 10 MB.
        quantity, least = ("added_memory_mb", 10) if column == "peak_memory_mb" else (column, 0)
        medians = runs.groupby("x")[quantity].median()
        medians = medians[medians > least]
        if len(medians := medians.iloc[-max(3, len(medians) // 2) :]) >= 3:
            x, y = medians.index.to_numpy(), np.log(medians.to_numpy(float))
            factor, exponent = np.exp(np.polyfit(x, y, 1)[0]), np.polyfit(np.log(x), y, 1)[0]
            by_trait = sweep.axis == _AXES["n_traits"]
            text = (
                f"×{factor:.2f} a trait" if by_trait and factor > 1.1 else f"{'L' if by_trait else 'N'}^{exponent:.2f}"
            )
            rates[line] = f"{text} ({x[0]:,.0f} to {x[-1]:,.0f})"
    return rates
