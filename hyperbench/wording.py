"""Counts, lists, times, machines and the sources of intervals, in words."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # `--help` imports this module, and must not wait for numpy
    from hyperbench.arrays import Array

ARROW = " → "
MOST_NAMED = 12  # traits or orders in one finding
# By the labels that summary.json has under "uncertainty".
_DRAWS = {
    "bootstrap": "refits to bootstrap samples",
    "posterior": "draws from the posterior distribution",
    "approximate posterior": "draws from an approximation to the posterior distribution",
    "normal approximation": "draws from a normal (Laplace) approximation to the posterior distribution",
    "trees": "the differences between the trees",
}


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}" + ("" if n == 1 else "s")


def first_few(texts: Sequence[str], most: int, separator: str = ", ") -> str:
    """And how many more there are."""
    more = f"{separator.strip(', ')} and {len(texts) - most:,} more" if len(texts) > most else ""
    return separator.join(texts[:most]) + more


def trait_list(traits: Sequence[str], chosen: "Array") -> str:
    """The traits that a mask or a list of indices chooses."""
    indices = chosen.nonzero()[0] if chosen.dtype == bool else chosen
    return first_few([traits[index] for index in indices.tolist()], MOST_NAMED)


def listing(names: Sequence[object]) -> str:
    """For a message on names from a file, which may be many and long."""
    return first_few([str(name)[:60] for name in names], 8)


def seconds(value: float) -> str:
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:.3g} s" if value < 999.5 else f"{value:,.0f} s"


def describe_draws(source: str) -> str:
    """What a fit's intervals come from, given its summary's "uncertainty". A plugin's own label stays as it is."""
    return " and ".join(_DRAWS.get(part, part) for part in source.split(" and "))


def describe_remedy(settings: Mapping[str, Any]) -> str:
    """The command that should make a fit converge, given its diagnostics' `remedy`."""
    options = " ".join(
        f"--set {name}={str(value).lower() if isinstance(value, bool) else value}" for name, value in settings.items()
    )
    simpler = "" if all(name.startswith("max_") for name in settings) else ", which fits a simpler model"
    return f"To make it converge, run the same `hyperbench fit` command with `{options}`{simpler}."


def machine(about: Mapping[str, Any]) -> str:
    """A summary's "machine"."""
    versions = ", ".join(f"{name} {version}" for name, version in about["versions"].items())
    return f"{about['name']}, {about['cores']} cores, {about['memory_gb']} GB, {about['system']}; {versions}."
