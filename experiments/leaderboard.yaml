name: leaderboard
description: >
  Every method on each real dataset of up to 12 traits and each family of synthetic truths: how well it
  predicts unseen records, and how long it takes. hypertraps gets four seconds a fit.
seeds: [0, 1]
folds: 5
timeout_seconds: 300
show: [ovarian, logic]
datasets:
  - ovarian
  - tuberculosis
  - breast
  - colorectal
  - renal
  - tcga-lung
  - mro
  - {name: single, n_traits: 7, n_records: 500, jitter: 0.7}
  - {name: double, n_traits: 7, n_records: 500}
  - {name: logic, n_records: 2000}
  - {name: random-pairwise, n_traits: 7, n_records: 500}
  - {name: random-dag, n_traits: 7, n_records: 500}
  - {name: random-higher-order, n_traits: 7, n_records: 500}
methods:
  - hyperhmm-smooth
  - hyperhmm
  - hyperhmm-viterbi
  - hyperhmm-chain
  - {name: hypertraps, max_seconds: 4}
  - pairwise
  - independent
  - uniform
  - mhn
  - oncotree
  - capri
