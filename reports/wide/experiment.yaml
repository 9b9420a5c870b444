name: wide
description: >
  Real data with 19 to 192 traits, random truths with 40, and the double pathway up to 500. A method that cannot take a
  dataset skips it with its estimate of the cost. Heavy records' held-out scores are sampled.
seeds: [0, 1, 2]
folds: 3
timeout_seconds: 200
metrics: [ordering_distance, precedence_distance, edge_distance]
show: [malaria, mtdna]
datasets:
  - {name: glioblastoma, seeds: [0]}
  - {name: tuberculosis-genes, seeds: [0]}
  - {name: tcga-lung, n_traits: 26, seeds: [0]}
  - {name: aml, seeds: [0]}
  - {name: malaria, seeds: [0]}
  - {name: mtdna, seeds: [0]}
  - {name: cancer-cohort, cohort: [Lu, Ov], seeds: [0]}
  - {name: random-pairwise, study: random-pairwise, n_traits: 40, n_records: 500, influences_per_trait: 4, base_spread: 1.5, sampling: [step, clock]}
  - {name: double, n_traits: [30, 120, 500], n_records: 300, jitter: 5, seeds: [0]}
methods:
  - auto
  - pairwise
  - independent
  - uniform
  - mhn
  - omhn
  - {name: hypertraps, max_seconds: 10, fold_seconds: 5}
  - hyperhmm
  - hyperhmm-smooth
  - hyperhmm-chain
  - oncotree
  - capri
