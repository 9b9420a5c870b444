name: quick
description: >
  HyperHMM against HyperTraPS on the paper's synthetic cases and three real datasets. HyperTraPS gets five
  seconds a run, so that the whole takes a few minutes. The synthetic records are the paper's: exact
  frequencies with no sampling noise, which favours a maximum-likelihood fit.
seeds: [0, 1, 2]
timeout_seconds: 120
datasets:
  - {name: single, n_traits: [5, 7, 9], copies: 2}
  - {name: double, n_traits: [5, 7, 9], copies: 2}
  - {name: logic, copies: 2}
  - ovarian
  - tuberculosis
  - tcga-lung
methods:
  - {name: hyperhmm, bootstrap: 100}
  - {name: hypertraps, max_seconds: 5}
