"""What comes next from a state, and how much data says so."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from hyperbench.cube.paths import best_paths
from hyperbench.cube.rules import parse_state
from hyperbench.data.records import counted
from hyperbench.fitting.evidence import records_compatible, records_through
from hyperbench.fitting.fit import Fit

_FEW_RECORDS = 5


def _support(expected: float, compatible: int) -> str:
    if np.isnan(expected) and compatible:
        return f"At most {counted(compatible, 'record')} can have gone on from this state."
    if not expected >= 0.5:
        return (
            "No record is known to have gone on from this state. These probabilities are the model's default "
            "or extrapolation, not a finding."
        )
    caution = " That is too few to rely on." if expected < _FEW_RECORDS else ""
    return (
        f"About {counted(round(expected), 'record')} went on from this state, "
        f"of {compatible:,} that could have.{caution}"
    )


def predict(fit: Fit, state: str | Iterable[str], n_paths: int = 3) -> dict[str, Any]:
    """From bits, or trait names (a list, or joined by commas): the next trait and the likeliest ways on."""
    start = parse_state(state if isinstance(state, str) else ",".join(state), fit.records)
    absent = np.flatnonzero(~start)
    row = fit.dynamics.next_probabilities(start[None])[0]
    absent = absent[np.argsort(-row[absent], kind="stable")]
    found = best_paths(fit.dynamics, n_paths, start)
    paths = [
        {"path": [fit.traits[j] for j in traits], "probability": float(np.exp(value))}
        for traits, value in zip(found.traits, found.log_probabilities, strict=True)
    ]
    expected, compatible = float(records_through(fit, start[None])[0]), records_compatible(fit, start)
    result = {
        "state": fit.records.bits(start[None])[0],
        "next": {fit.traits[j]: float(row[j]) for j in absent},
        "path": paths[0]["path"],
        "path_probability": paths[0]["probability"],
        "paths": paths,
        "paths_proven": found.proven,
        "expected_records": expected,
        "compatible_records": compatible,
        "support": _support(expected, compatible) if len(absent) else "Every trait has changed, so nothing comes next.",
    }
    if len(fit.replicates) > 1:
        rows = np.array([each.next_probabilities(start[None])[0] for each in fit.replicates])
        result["sd"] = {fit.traits[j]: float(rows[:, j].std(ddof=1)) for j in absent}
        result["interval"] = {fit.traits[j]: np.quantile(rows[:, j], [0.025, 0.975]).tolist() for j in absent}
        result["uncertainty"] = f"{fit.summary['uncertainty']}, {len(rows)} replicates"
    return result
