"""The sums of `completions`, compiled for the L² model, which is what wide fits are made of.

A state's rates are L + 1 numbers that sum to 1 over the traits. The last is that of being observed on a clock.
"""

import numpy as np

from hyperbench.arrays import Array
from hyperbench.kernels.compile import kernel
from hyperbench.kernels.gillespie import pick, row_total


@kernel
def _rescale(rates: Array, at: int) -> None:
    n = rates.shape[1] - 1
    total = row_total(rates, at, n)
    scale = 1 / total if total > 0 else 1.0
    for j in range(n + 1):
        rates[at, j] *= scale


@kernel
def _after(factors: Array, rates: Array, before: int, trait: int, after: int) -> None:
    """Rows are passed by index, since making a view costs more than this does."""
    for j in range(rates.shape[1]):
        rates[after, j] = rates[before, j] * factors[trait, j]
    _rescale(rates, after)


@kernel
def _going_on(observing: float, on_clock: bool) -> float:
    return 1 / (1 + observing) if on_clock else 1.0


@kernel
def _stopping(observing: float, step: int, steps: Array, on_clock: bool) -> float:
    if on_clock:
        return 1.0 if step == len(steps) - 1 else observing / (1 + observing)
    return float(steps[step])


@kernel
def _summed(
    factors: Array, first: Array, traits: Array, n_present: int, steps: Array, on_clock: bool, sums: Array
) -> tuple[float, float]:
    """Over the subsets of `traits`, of which the first n_present must be there. See `complete`."""
    size, needed = 1 << len(traits), (1 << n_present) - 1
    rates, reach, unseen = np.empty((size, len(first))), np.zeros(size), np.zeros(size)
    rates[0], reach[0], unseen[0] = first, 1.0, 1.0
    highest, total, seen = 0, 0.0, 0.0
    for s in range(size):
        highest += s >> highest > 1
        if s:
            _after(factors, rates, s - (1 << highest), traits[highest], s)
        step, going_on = 0, _going_on(rates[s, -1], on_clock)
        for k in range(len(traits)):
            if s >> k & 1:
                step += 1
            else:
                reach[s | 1 << k] += reach[s] * rates[s, traits[k]]
                unseen[s | 1 << k] += unseen[s] * rates[s, traits[k]] * going_on
        if s & needed == needed:
            weight = unseen[s] * _stopping(rates[s, -1], step, steps, on_clock)
            total, seen = total + reach[s], seen + weight
            for j in range(len(first) - 1):
                sums[0, j] += weight * rates[s, j]
            for k in range(len(traits)):
                sums[1, traits[k]] += weight * (s >> k & 1)
    return total, seen


@kernel
def _sampled(
    factors: Array,
    first: Array,
    traits: Array,
    n_present: int,
    steps: Array,
    on_clock: bool,
    uniforms: Array,
    sums: Array,
) -> tuple[float, float]:
    """As `_summed`, from the steered paths of `completions.sampled`."""
    rates, offers = np.empty((len(traits) + 1, len(first))), np.empty(len(traits))
    gained, rates[0] = np.empty(len(traits), np.int64), first
    total, seen = 0.0, 0.0
    for path in range(len(uniforms)):
        reach, unseen, left = 1.0, 1.0, n_present
        for step in range(len(traits) + 1):
            if not left:
                weight = unseen * _stopping(rates[step, -1], step, steps, on_clock)
                total, seen = total + reach, seen + weight
                for j in range(len(first) - 1):
                    sums[0, j] += weight * rates[step, j]
                for k in range(step):
                    sums[1, gained[k]] += weight
            own, optional = 0.0, 0.0
            for k in range(len(traits)):
                offers[k] = rates[step, traits[k]]
                own, optional = (own + offers[k], optional) if k < n_present else (own, optional + offers[k])
            if not own + optional > 0:
                break
            others = max(1 - optional, own) if own > 0 else 0.0
            for k in range(n_present if own > 0 else 0):
                offers[k] *= others / own
            k = pick(offers, uniforms[path, step] * (others + optional))
            factor = (own / others if k < n_present else 1.0) * (others + optional)
            reach, unseen = reach * factor, unseen * factor * _going_on(rates[step, -1], on_clock)
            gained[step], left = traits[k], left - (k < n_present)
            _after(factors, rates, step, traits[k], step + 1)
    return total / len(uniforms), seen


@kernel
def complete(
    theta: Array, effects: Array, steps: Array, on_clock: bool, rows: Array, most_summed: int, uniforms: Array
) -> tuple[Array, Array]:
    """(n,) each row's log reach, and (n, 2, L) the chances that each trait comes next, and that it is there.

    effects: (L,), as in `OnClock`. steps: (L + 1,), as in `ByStep`. rows: (n, L), coded as in `Records`.
    A row with at most `most_summed` present and unknown traits is exact. A row whose rates are too extreme for
    products gets a log reach that is not finite.
    """
    n = len(theta)
    factors, first = np.empty((n, n + 1)), np.ones(n + 1)
    for i in range(n):
        for j in range(n):
            factors[i, j] = 0.0 if i == j else np.exp(theta[i, j])
        factors[i, n], first[i] = np.exp(effects[i]), np.exp(theta[i, i])
    _rescale(first.reshape(1, -1), 0)
    log_reach, found, traits = np.empty(len(rows)), np.zeros((len(rows), 2, n)), np.empty(n, np.int64)
    for r in range(len(rows)):
        n_present, count = 0, 0
        for code in (1, -1):
            n_present = count
            for j in range(n):
                if rows[r, j] == code:
                    traits[count] = j
                    count += 1
        if count <= most_summed:
            total, seen = _summed(factors, first, traits[:count], n_present, steps, on_clock, found[r])
        else:
            total, seen = _sampled(factors, first, traits[:count], n_present, steps, on_clock, uniforms, found[r])
        log_reach[r] = np.log(total) if seen > 1e-280 else np.nan
        for j in range(n):
            found[r, 0, j] /= seen
            found[r, 1, j] /= seen
    return log_reach, found
