"""One sweep of the sampled route: Gibbs sampling with data augmentation (Tanner & Wong 1987, JASA 82:528).

It draws the histories given the rates, and then the rates given the histories. Given a whole history, each log rate is
that of a Poisson count under a normal prior, and gets a Metropolis-Hastings step. Time is in typical branches.
"""

import math
from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.kernels import tree_histories
from hyperbench.kernels.compile import kernel, lean_kernel
from hyperbench.kernels.lanes import WIDTH, fused, load, store
from hyperbench.kernels.tree_histories import Eras, Gates, History, Lengths, Proposals, Shape

# The rows of `Point.logs`, and the further entries of `Point.levels`.
BASE, LOSS, FALSE_POSITIVE, FALSE_NEGATIVE, ONSET, SCALE, INFLUENCE, UNCHOSEN = range(8)
_CLOCK_STEPS = 4  # in a sweep. Two in five pass, and with only one the clock mixes most slowly of all


class Point(NamedTuple):
    """The parameters, which a sweep changes in place.

    influences: (L, L), θ with 0 on the diagonal.
    logs: (4, L), the log base rates, the log loss rates, and the logits of twice each kind of error rate.
    levels: (8,), about which each row of `logs` scatters; the log onset; the influences' log scale, and their level;
        and the logit of the share of tips that were sampled whatever their traits.
    clock: (2K,), a relaxed clock's `log_mean` and `log_odds`, or empty.
    """

    influences: Array
    logs: Array
    levels: Array
    clock: Array


class Problem(NamedTuple):
    """All that stays fixed, and `shape.fewest`, which does not: each tip is drawn as chosen for `min_traits` or not.

    lengths: (nodes,). total_length: that of the real branches.
    features: (nodes, `WIDTH`), with zeros past the K that there are, and where a branch is not real.
    sources: the traits that may influence others.
    fitted, level_means, level_sds: (8,), whether each of `Point.levels` is fitted, and its prior.
    sds: (4,), of each row of `Point.logs` about its level. clock_means, clock_sds: (2K,), the clock's prior.
    widths: (L,), about each log rate's standard error. most_log_loss: no loss rate is higher.
    """

    shape: Shape
    gates: Gates
    lengths: Array
    features: Array
    total_length: float
    tips: Array
    min_traits: int
    sources: Array
    fitted: Array
    level_means: Array
    level_sds: Array
    sds: Array
    clock_means: Array
    clock_sds: Array
    widths: Array
    most_log_loss: float


@lean_kernel
def _log_density(step: float, count: float, expected: float, mean: float, precision: float) -> float:
    return count * step - expected * math.exp(step) - precision * (step - mean) ** 2 / 2


@kernel
def shift(count: float, expected: float, mean: float, precision: float, rng: np.random.Generator) -> float:
    """A change δ in a log rate, whose log density is count · δ - expected · e^δ - precision · (δ - mean)² / 2.

    It is one Metropolis-Hastings step from 0, with a logistic proposal about the mode, whose tails are the heavier.
    """
    # Both starts lie above the mode, from where Newton's steps cannot overshoot.
    mode = mean + count / precision
    if expected > 0:
        mode = min(mode, max(mean, math.log(max(count, 1e-9) / expected)))
    for _ in range(50):
        rate = expected * math.exp(min(mode, 700.0))
        step = (count - rate - precision * (mode - mean)) / (rate + precision)
        mode += step
        if step > -1e-3:
            break
    width = 0.6 / math.sqrt(expected * math.exp(mode) + precision)
    u = max(rng.random(), 1e-300)
    proposed, here = mode + width * math.log(u / (1 - u)), abs(mode / width)
    ratio = _log_density(proposed, count, expected, mean, precision) - _log_density(
        0.0, count, expected, mean, precision
    )
    ratio += -here - 2 * math.log1p(math.exp(-here)) - math.log(u * (1 - u))
    return proposed if np.log(rng.random()) < ratio else 0.0


@kernel
def _normal(rng: np.random.Generator) -> float:
    """By Box and Muller's method, which compiles in a fraction of the time of numpy's."""
    return math.sqrt(-2 * math.log(1 - rng.random())) * math.cos(2 * math.pi * rng.random())


@lean_kernel
def _prior_change(now: float, step: float, mean: float, sd: float) -> float:
    """In a normal log density."""
    return -step * (now - mean + step / 2) / sd**2


@lean_kernel
def _error_rate(logit: float) -> float:
    return 0.5 / (1 + math.exp(-logit))


@kernel
def _rates(logs: Array) -> tuple[Array, Array]:
    """The (L,) loss rates and the (2, L) error rates."""
    losses, errors = np.empty(logs.shape[1]), np.empty((2, logs.shape[1]))
    for j in range(len(losses)):
        losses[j] = math.exp(logs[LOSS, j])
        errors[0, j], errors[1, j] = _error_rate(logs[FALSE_POSITIVE, j]), _error_rate(logs[FALSE_NEGATIVE, j])
    return losses, errors


@kernel
def model_at(problem: Problem, point: Point) -> tree_histories.Model:
    theta, (losses, errors) = point.influences.copy(), _rates(point.logs)
    for j in range(len(theta)):
        theta[j, j] = point.logs[BASE, j]
    return tree_histories.model_of(theta, losses, errors, problem.gates)


@kernel
def _lengths(problem: Problem, clock: Array, log_onset: float) -> Lengths:
    features, k = problem.features, len(clock) // 2
    means, moving = problem.lengths.copy(), np.zeros(len(problem.lengths))
    for node in range(len(means)):
        if problem.shape.parents[node] < 0 and problem.fitted[ONSET]:
            means[node], moving[node] = math.exp(log_onset), 1
        elif k:
            log_mean = log_odds = 0.0
            for f in range(k):
                log_mean += features[node, f] * clock[f]
                log_odds += features[node, f] * clock[k + f]
            means[node] = features[node, 0] * math.exp(min(max(log_mean, -40.0), 40.0))
            moving[node] = features[node, 0] / (1 + math.exp(-max(log_odds, -40.0)))
    return Lengths(means, moving)


@kernel
def _propose(problem: Problem, point: Point, rng: np.random.Generator) -> tuple[Array, Proposals]:
    """Other `logs`, in which each trait has moved one of its rates, or its base rate and its loss rate together."""
    logs, n = point.logs.copy(), point.logs.shape[1]
    paces, ratios = np.empty(n), np.zeros(n)
    for j in range(n):
        last = int(4 * rng.random())
        while not problem.fitted[last]:
            last = int(4 * rng.random())
        first = BASE if last == LOSS and rng.random() < 0.6 else last
        step = _normal(rng) * (1.5 if rng.random() < 0.5 else 3 * problem.widths[j])
        for row in range(first, last + 1):
            ratios[j] += _prior_change(logs[row, j], step, point.levels[row], problem.sds[row])
            logs[row, j] += step
        paces[j] = math.exp(logs[BASE, j] - point.logs[BASE, j])
        if logs[LOSS, j] > problem.most_log_loss:
            ratios[j] = -np.inf
    losses, errors = _rates(logs)
    return logs, Proposals(paces, losses, tree_histories.chances_of(errors), ratios, np.zeros(n, np.bool_))


@kernel
def _clock_terms(
    problem: Problem, clock: Array, lengths: Lengths, history: History, eras: Eras
) -> tuple[float, Array, Array]:
    """The clock's log posterior given the order of the changes, and Newton's step from it, as C and C⁻¹ · gradient.

    A branch with n changes weighs (1 - p) [n = 0] + p μⁿ / Π (1 + μ leaving), over its n + 1 segments. C Cᵀ is the
    information, which is estimated by the outer products of the branches' scores. A chosen tip's branch has p = 1 if it
    starts with too few traits, and lacks the 1 in each segment with too few.
    """
    size, k, features, value = len(clock), len(clock) // 2, problem.features, 0.0
    # The scores are the features times `by_mean`, and then times `by_odds`. The last two rows sum those.
    gradient, factor, sums, product = np.empty(size), np.zeros((size, size)), np.zeros((3 * k + 2, WIDTH)), 1.0
    for node in range(len(features)):
        if not features[node, 0]:
            continue
        mean, moving, first, stop = (
            lengths.means[node],
            lengths.moving[node],
            history.first[node],
            history.first[node + 1],
        )
        fewest = problem.shape.fewest[node]
        moving = 1.0 if stop > first and eras.sizes[eras.before[first]] < fewest else moving
        ends = 1 / (1 + mean * eras.leaving[eras.at_node[node]])
        weight = moving * ends + (1 - moving) * (stop == first)
        moved, product = moving * ends / weight, product * weight
        by_mean, by_odds = moved * (ends - 1), moved - moving
        for e in range(first, stop + 1):
            if not 1e-100 < product < 1e100:
                value, product = value + np.log(product), 1.0
            if e < stop:
                may_end = eras.sizes[eras.before[e]] >= fewest
                ends = 1 / (may_end + mean * eras.leaving[eras.before[e]])
                by_mean, product = by_mean + may_end * ends, product * mean * ends
        of_mean, of_odds = load(features, node) * by_mean, load(features, node) * by_odds
        for f in range(k):
            store(sums, f, fused(of_mean, by_mean * features[node, f], load(sums, f)))
            store(sums, k + f, fused(of_mean, by_odds * features[node, f], load(sums, k + f)))
            store(sums, 2 * k + f, fused(of_odds, by_odds * features[node, f], load(sums, 2 * k + f)))
        store(sums, 3 * k, load(sums, 3 * k) + of_mean)
        store(sums, 3 * k + 1, load(sums, 3 * k + 1) + of_odds)
    for a in range(size):
        gradient[a] = sums[3 * k + a // k, a % k]
        for b in range(a + 1):
            factor[a, b] = sums[a + b // k * k, b % k]
        # The constant has no prior of its own, so its curvature here only bounds the step.
        factor[a, a] += problem.clock_sds[a] ** -2
        if a:
            value -= ((clock[a] - problem.clock_means[a]) / problem.clock_sds[a]) ** 2 / 2
            gradient[a] -= (clock[a] - problem.clock_means[a]) / problem.clock_sds[a] ** 2
        for b in range(a + 1):  # Cholesky's factorisation, and forward substitution
            for c in range(b):
                factor[a, b] -= factor[a, c] * factor[b, c]
            factor[a, b] = math.sqrt(factor[a, a]) if a == b else factor[a, b] / factor[b, b]
            gradient[a] = gradient[a] / factor[a, a] if a == b else gradient[a] - factor[a, b] * gradient[b]
    return value + np.log(product), factor, gradient


@kernel
def _draw_clock(
    problem: Problem, point: Point, lengths: Lengths, history: History, eras: Eras, rng: np.random.Generator
) -> Lengths:
    """Metropolis-Hastings steps of all the coefficients, by damped Newton steps (Gamerman 1997, Stat Comput 7:57).

    The constant moves too. In the end it is put back to where the tree keeps its length, and all rates become `faster`
    to make up for that. The lengths that are returned go with the rates as they were, which `eras` still has.
    """
    clock, size, faster = point.clock, len(point.clock), 0.0
    value, factor, slopes = _clock_terms(problem, clock, lengths, history, eras)
    step, other = np.empty(size), np.empty(size)
    for _ in range(_CLOCK_STEPS):
        damping = 1.0 if rng.random() < 0.3 else 0.4 if rng.random() < 0.7 else 0.03
        spread, ratio, total = math.sqrt(damping * (2 - damping)), -value, 0.0
        for a in range(size - 1, -1, -1):
            noise = _normal(rng)
            step[a] = damping * slopes[a] + spread * noise
            for b in range(a + 1, size):
                step[a] -= factor[b, a] * step[b]
            step[a] /= factor[a, a]
            other[a], ratio = clock[a] + step[a], ratio + noise**2 / 2 - np.log(factor[a, a])
        new_lengths = _lengths(problem, other, point.levels[ONSET])
        new_value, new_factor, new_slopes = _clock_terms(problem, other, new_lengths, history, eras)
        for a in range(size):
            back = damping * new_slopes[a]
            for b in range(a, size):
                back += new_factor[b, a] * step[b]
            ratio += np.log(new_factor[a, a]) - (back / spread) ** 2 / 2
        for node in range(len(lengths.means)):
            total += problem.features[node, 0] * new_lengths.means[node] * new_lengths.moving[node]
        new_faster = np.log(total / problem.total_length)
        for row, sign in ((BASE, 1), (LOSS, 1), (ONSET, -1)):
            if problem.fitted[row]:
                now, mean = point.levels[row] + sign * faster, problem.level_means[row]
                ratio += _prior_change(now, sign * (new_faster - faster), mean, problem.level_sds[row])
        for log_loss in point.logs[LOSS]:
            ratio = -np.inf if log_loss + new_faster > problem.most_log_loss else ratio
        if np.log(rng.random()) < ratio + new_value:
            value, factor, slopes, lengths, faster = new_value, new_factor, new_slopes, new_lengths, new_faster
            for a in range(size):
                clock[a] = other[a]
    clock[0] -= faster
    for row in (BASE, LOSS):
        point.levels[row] += faster
        for j in range(point.logs.shape[1]):
            point.logs[row, j] += faster
    point.levels[ONSET] -= faster
    return lengths


@kernel
def _draw_chosen(
    problem: Problem, point: Point, lengths: Lengths, history: History, eras: Eras, rng: np.random.Generator
) -> None:
    """The share of unchosen tips, by a Metropolis step with their identities summed out, and then which they are.

    A path is less likely for an unchosen tip by the chance that its branch moved and did not end with too few traits.
    One that ends with too few is impossible for a chosen tip.
    """
    logit, step, fewest = point.levels[UNCHOSEN], _normal(rng) * math.exp(-3 * rng.random()) * 3, problem.min_traits
    ratio = _prior_change(logit, step, problem.level_means[UNCHOSEN], problem.level_sds[UNCHOSEN])
    share, proposed = 1 / (1 + math.exp(-logit)), 1 / (1 + math.exp(-logit - step))
    odds = np.ones(len(problem.tips))
    for k, node in enumerate(problem.tips):
        if eras.sizes[eras.at_node[node]] < fewest:
            odds[k] = 1e100
        for e in range(history.first[node], history.first[node + 1]):
            if eras.sizes[eras.before[e]] < fewest:
                hazard = lengths.means[node] * eras.leaving[eras.before[e]]
                odds[k] *= hazard / (1 + hazard) * (lengths.moving[node] if e == history.first[node] else 1.0)
        ratio += np.log((proposed * odds[k] + 1 - proposed) / (share * odds[k] + 1 - share))
    if np.log(rng.random()) < ratio:
        point.levels[UNCHOSEN], share = logit + step, proposed
    for k, node in enumerate(problem.tips):
        problem.shape.fewest[node] = fewest * (rng.random() * (share * odds[k] + 1 - share) < 1 - share)


@kernel
def _draw_level(
    problem: Problem, point: Point, which: int, total: float, n: int, sd: float, rng: np.random.Generator
) -> None:
    """One of `Point.levels`, from the total of the n values that scatter about it by `sd`."""
    precision = n / sd**2 + problem.level_sds[which] ** -2
    mean = (total / sd**2 + problem.level_means[which] / problem.level_sds[which] ** 2) / precision
    point.levels[which] = mean + _normal(rng) / math.sqrt(precision)


@kernel
def _column_sums(expected: Array, rows: Array) -> Array:
    sums = np.zeros(expected.shape[1])
    for row in rows:
        for j in range(len(sums)):
            sums[j] += expected[row, j]
    return sums


@kernel
def _scale(expected: Array, rows: Array, steps: Array) -> None:
    factors = np.empty(len(steps))
    for j in range(len(steps)):
        factors[j] = math.exp(steps[j])
    for row in rows:
        for j in range(len(factors)):
            expected[row, j] *= factors[j]


@kernel
def _draw_gains(
    problem: Problem, point: Point, states: Array, expected: Array, counts: Array, rng: np.random.Generator
) -> None:
    """The base rates, the influences, and their scale and level.

    states: (eras, L). expected: (eras, L), the time in each times each gain rate.
    counts: (L, L), the gains of j while i was there, with all gains of j on the diagonal.
    """
    theta, base, level, n = point.influences, point.logs[BASE], point.levels[BASE], len(counts)
    of_base, of_influence = problem.sds[BASE] ** -2, math.exp(-2 * point.levels[SCALE])
    steps, rows, squares, total = np.zeros(n), np.empty(len(states), np.int64), 0.0, 0.0
    centre, n_influences = point.levels[INFLUENCE], len(problem.sources) * (n - 1)
    for era in range(len(rows)):
        rows[era] = era
    sums = _column_sums(expected, rows)
    for j in range(n):
        steps[j] = shift(counts[j, j], sums[j], level - base[j], of_base, rng)
        base[j] += steps[j]
    _scale(expected, rows, steps)
    for i in problem.sources:
        low, high = 0, len(rows)
        for era in range(len(rows)):
            rows[low], rows[high - 1] = era, era
            low, high = low + states[era, i], high - (not states[era, i])
        sums, steps[i] = _column_sums(expected, rows[:low]), 0
        for j in range(n):
            if j != i:
                steps[j] = shift(counts[i, j], sums[j], centre - theta[i, j], of_influence, rng)
                theta[i, j] += steps[j]
        _scale(expected, rows[:low], steps)
        if 3 * low >= len(states):
            # A common trait's influence is tied to the base rate, so they also move against each other.
            sums, both = _column_sums(expected, rows[low:]), of_base + of_influence
            for j in range(n):
                if j != i:
                    mean = (of_base * (level - base[j]) + of_influence * (theta[i, j] - centre)) / both
                    steps[j] = shift(counts[j, j] - counts[i, j], sums[j], mean, both, rng)
                    base[j] += steps[j]
                    theta[i, j] -= steps[j]
            _scale(expected, rows[low:], steps)
        for j in range(n):
            squares, total = squares + (theta[i, j] - centre) ** 2 * (j != i), total + theta[i, j]
    if problem.fitted[SCALE]:
        # In terms of log(1 / scale²), the influences' density is that of a Poisson count.
        mean, precision = 2 * (point.levels[SCALE] - problem.level_means[SCALE]), (2 * problem.level_sds[SCALE]) ** -2
        point.levels[SCALE] -= shift(n_influences / 2, squares * of_influence / 2, mean, precision, rng) / 2
    if problem.fitted[INFLUENCE]:
        _draw_level(problem, point, INFLUENCE, total, n_influences, math.exp(point.levels[SCALE]), rng)


@kernel
def _draw_losses(problem: Problem, point: Point, counts: Array, expected: Array, rng: np.random.Generator) -> None:
    """counts, expected: (L,), each trait's losses, and its time at risk times its loss rate."""
    logs, count, total, highest = point.logs[LOSS], 0.0, 0.0, -np.inf
    for j in range(len(logs)):
        step = shift(counts[j], expected[j], point.levels[LOSS] - logs[j], problem.sds[LOSS] ** -2, rng)
        step = step if logs[j] + step <= problem.most_log_loss else 0.0
        logs[j] += step
        count, total, highest = count + counts[j], total + expected[j] * math.exp(step), max(highest, logs[j])
    # With few losses the rates and their level hold each other in place, so they also move together.
    step = shift(count, total, problem.level_means[LOSS] - point.levels[LOSS], problem.level_sds[LOSS] ** -2, rng)
    if highest + step <= problem.most_log_loss:
        point.levels[LOSS] += step
        for j in range(len(logs)):
            logs[j] += step


@lean_kernel
def _error_change(logit: float, step: float, wrong: float, right: float) -> float:
    """In the log-likelihood of so many cells."""
    before, after = _error_rate(logit), _error_rate(logit + step)
    return wrong * math.log(after / before) + right * math.log((1 - after) / (1 - before))


@kernel
def _draw_errors(problem: Problem, point: Point, row: int, eras: Eras, rng: np.random.Generator) -> None:
    """Metropolis steps for one kind of error: for each trait, and then for all together with their level."""
    logits, true, recorded, all_wrong = point.logs[row], row - FALSE_POSITIVE, problem.shape.recorded, 0.0
    wrong, right = np.zeros(len(logits)), np.zeros(len(logits))
    for j in range(len(logits)):
        n_wrong = n_right = 0
        for node, era in enumerate(eras.at_node):
            n_wrong += (eras.states[era, j] == true) & (recorded[j, node] == 1 - true)
            n_right += (eras.states[era, j] == true) & (recorded[j, node] == true)
        wrong[j], right[j], all_wrong = n_wrong, n_right, all_wrong + n_wrong
        step = 2 * _normal(rng) / math.sqrt(n_wrong + problem.sds[row] ** -2)
        ratio = _prior_change(logits[j], step, point.levels[row], problem.sds[row])
        if np.log(rng.random()) < ratio + _error_change(logits[j], step, wrong[j], right[j]):
            logits[j] += step
    step = 2 * _normal(rng) / math.sqrt(all_wrong + problem.level_sds[row] ** -2)
    ratio = _prior_change(point.levels[row], step, problem.level_means[row], problem.level_sds[row])
    for j in range(len(logits)):
        ratio += _error_change(logits[j], step, wrong[j], right[j])
    if np.log(rng.random()) < ratio:
        point.levels[row] += step
        for j in range(len(logits)):
            logits[j] += step


@kernel
def _draw_rates(
    problem: Problem,
    point: Point,
    lengths: Lengths,
    history: History,
    eras: Eras,
    losses: Array,
    rng: np.random.Generator,
) -> None:
    """Draw the branches' lengths, and then all but the clock given the timed history. It overwrites `eras.rates`."""
    drawn, states, n = (
        tree_histories.draw_lengths(problem.shape.fewest, lengths, history, eras, rng),
        eras.states,
        len(losses),
    )
    time, counts, n_lost, lost = np.zeros(len(states)), np.zeros((n, n)), np.zeros(n), np.zeros(n)
    n_roots = stems = 0.0
    for node in range(len(drawn)):
        begin = 0.0
        for e in range(history.first[node], history.first[node + 1]):
            era, k = eras.before[e], history.trait[e]
            time[era], begin = time[era] + (history.place[e] - begin) * drawn[node], history.place[e]
            if history.is_gain[e]:
                for i in range(n):
                    counts[i, k] += states[era, i] or i == k
            else:
                n_lost[k] += 1
        time[eras.at_node[node]] += (1 - begin) * drawn[node]
        if problem.shape.parents[node] < 0 and problem.fitted[ONSET]:
            n_roots, stems = n_roots + 1, stems + drawn[node] / lengths.means[node]
    for era in range(len(states)):
        for j in range(n):
            eras.rates[era, j] *= time[era]
            lost[j] += time[era] * losses[j] * states[era, j]
    _draw_gains(problem, point, states, eras.rates, counts, rng)
    if problem.fitted[LOSS]:
        _draw_losses(problem, point, n_lost, lost, rng)
    if problem.fitted[ONSET]:  # its inverse is the rate of the exponential times
        mean = point.levels[ONSET] - problem.level_means[ONSET]
        point.levels[ONSET] -= shift(n_roots, stems, mean, problem.level_sds[ONSET] ** -2, rng)
    for row in range(len(point.logs)):
        if problem.fitted[row]:
            if row >= FALSE_POSITIVE:
                _draw_errors(problem, point, row, eras, rng)
            total = 0.0
            for value in point.logs[row]:
                total += value
            _draw_level(problem, point, row, total, n, problem.sds[row], rng)


def sweep(
    problem: Problem, point: Point, history: History, learn: bool, sums: Array, rng: np.random.Generator
) -> History:
    """Draw the history and, if it is to `learn`, the point. `sums` are those of `tree_histories.sweep`."""
    model, lengths = model_at(problem, point), _lengths(problem, point.clock, point.levels[ONSET])
    logs, proposals = _propose(problem, point, rng)
    if not learn:
        proposals.log_ratios[:] = -np.inf
    history = tree_histories.sweep(problem.shape, lengths, history, model, proposals, sums, rng)
    if learn:
        np.copyto(point.logs, logs, where=proposals.accepted)
        eras = tree_histories.eras_of(problem.shape.parents, history, model)
        if problem.fitted[UNCHOSEN]:
            _draw_chosen(problem, point, lengths, history, eras, rng)
        if problem.total_length:
            lengths = _draw_clock(problem, point, lengths, history, eras, rng)
        _draw_rates(problem, point, lengths, history, eras, model.losses, rng)
    return history
