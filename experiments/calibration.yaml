name: calibration
description: >
  How often 95% bootstrap and posterior intervals hold the true ordering probabilities. Each seed draws a
  new truth and new records.
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
timeout_seconds: 300
metrics: [ordering_distance]
show: []
datasets:
  - {name: random-pairwise, n_traits: 5, n_records: [50, 500]}
  - {name: random-higher-order, n_traits: 5, n_records: [50, 500]}
  - {name: random-dag, n_traits: 5, n_records: [50, 500]}
  - {name: random-pairwise, label: random-pairwise as pairs, kind: pairs, n_traits: 5, n_records: [50, 500]}
methods:
  - {name: hyperhmm, bootstrap: 100}
  - {name: hyperhmm-smooth, bootstrap: 100}
  - {name: pairwise, bootstrap: 100}
  - {name: hypertraps, max_seconds: 3}
