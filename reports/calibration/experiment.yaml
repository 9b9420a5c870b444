name: calibration
description: >
  How often 95% intervals hold the true probabilities, for each family of truths with records taken by step and on a
  clock. In the random families each seed draws a new truth; single, double and logic have one, and a seed draws new
  records.
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
timeout_seconds: 300
metrics: [ordering_distance]
show: []
datasets:
  - &synthetic {name: random-pairwise, study: random-pairwise, n_traits: 5, n_records: [50, 500], sampling: [step, clock]}
  - {<<: *synthetic, name: random-higher-order, study: random-higher-order}
  - {<<: *synthetic, name: random-dag, study: random-dag}
  - {<<: *synthetic, name: fitness-landscape, study: fitness-landscape}
  - {<<: *synthetic, name: single, study: single, jitter: 0.7}
  - {<<: *synthetic, name: double, study: double}
  - {<<: *synthetic, name: logic, study: logic, n_traits: 6}
  - {<<: *synthetic, label: random-pairwise as pairs, kind: pairs}
methods:
  - auto
  - {name: hyperhmm, bootstrap: 100}
  - {name: hyperhmm-smooth, bootstrap: 100}
  - pairwise
  - {name: hypertraps, max_seconds: 3}
