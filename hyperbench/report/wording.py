"""Sentences that both kinds of report use."""

from collections.abc import Mapping
from typing import Any

BUBBLES = "A disc's area is the probability that the trait comes at that step; a ring adds one standard deviation."
FLUX = "Dots are states, and an edge's width is the share of all paths that take it. Only the heaviest edges are drawn."
FOLLOWS = (
    "An arrow's width is the probability that its head comes directly after its tail. Traits are listed from "
    "early to late, and faint arrows are left out."
)
SAMPLED_TRACE = " A sampled likelihood is traced from four paths a record, which reads lower as the fit sharpens."
OWN_GRAPH = "An arrow goes from a trait to one that it enables or speeds up (blue) or slows down (red)."


def seconds(value: float) -> str:
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:.3g} s" if value < 999.5 else f"{value:,.0f} s"


def machine(about: Mapping[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in about["versions"].items())
    return f"{about['name']}, {about['cores']} cores, {about['memory_gb']} GB, {about['system']}; {versions}."


def convergence(summary: Mapping[str, Any]) -> str:
    how = f"{summary['iterations']:,} iterations, {seconds(summary['fit_seconds'])}"
    text = (
        f"The fit converged ({summary['stop_reason']}; {how})."
        if summary["converged"]
        else (
            f"The fit did NOT converge (stopped by: {summary['stop_reason']}; "
            f"{how}), so its probabilities may be wrong."
        )
    )
    if summary.get("disagreement") is not None:
        text += f" Independent ensembles differ by up to {summary['disagreement']:.3f} in an ordering probability"
        known = summary.get("r_hat") is not None and summary.get("ess") is not None
        text += f" (R-hat {summary['r_hat']:.2f}, effective sample size {summary['ess']:,.0f})." if known else "."
    if summary.get("distance_to_optimum") is not None:
        text += f" It is within {summary['distance_to_optimum']:.2g} nats of the best possible log-likelihood."
    if summary.get("unconverged_resamples"):
        text += f" {summary['unconverged_resamples']} bootstrap resamples did not converge."
    return text
