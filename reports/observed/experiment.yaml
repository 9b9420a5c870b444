name: observed
description: >
  Methods judged by orders that were really observed, in six design sets and four test sets, each with its ten
  commonest events. The default was tuned on the design sets alone. Individuals are held out in five folds. Each method
  is given the other individuals' final states, and then their orders too. hypertraps gets 90 seconds for each fit,
  folds included.
suite: {name: observed, version: 1, reference: independent}
folds: 5
timeout_seconds: 1800
metrics: [ordering_distance]
show: []
datasets:
  - {name: aml-trees, n_traits: 10}
  - {name: breast-trees, n_traits: 10}
  - {name: hiv-visits, n_traits: 10}
  - {name: lung-paired, n_traits: 10}
  - {name: comorbidity, n_traits: 10}
  - {name: cholangitis, n_traits: 10}
  - {name: aml-fractions, n_traits: 10}
  - {name: prostate-paired, n_traits: 10}
  - {name: ageing, n_traits: 10}
  - {name: renal-trees, n_traits: 10}
methods:
  - auto
  - {name: hyperhmm-smooth, bootstrap: 30}
  - {name: hyperhmm, bootstrap: 100}
  - {name: hypertraps, max_seconds: 90}
  - pairwise
  - independent
  - uniform
  - mhn
  - omhn
  - cbn
  - oncotree
  - capri
  - treemhn
