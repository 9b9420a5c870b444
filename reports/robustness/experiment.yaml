name: robustness
description: >
  How far from the truth each method lands as records get fewer, gappier or noisier. The truth is double at
  L = 6. The entries "hyperhmm, rate given" are told the true error rate.
seeds: [0, 1, 2, 3, 4]
timeout_seconds: 300
metrics: [ordering_distance, edge_distance, spurious_flux]
show: [noise (noise=0.1)]
datasets:
  - {name: double, label: size, study: double, n_traits: 6, n_records: [20, 60, 200, 600, 2000]}
  - {name: double, label: gaps, study: double, n_traits: 6, n_records: 2000, missing: [0, 0.1, 0.3, 0.5, 0.7]}
  - {name: double, label: noise, study: double, n_traits: 6, n_records: 2000, noise: [0.01, 0.05, 0.1, 0.2]}
methods:
  - hyperhmm
  - hyperhmm-viterbi
  - hyperhmm-smooth
  - {name: hyperhmm, label: "hyperhmm, rate estimated", estimate_errors: true, only: noise}
  - {name: hyperhmm, label: "hyperhmm, rate given", false_positive: 0.01, false_negative: 0.01, only: noise (noise=0.01)}
  - {name: hyperhmm, label: "hyperhmm, rate given", false_positive: 0.05, false_negative: 0.05, only: noise (noise=0.05)}
  - {name: hyperhmm, label: "hyperhmm, rate given", false_positive: 0.1, false_negative: 0.1, only: noise (noise=0.1)}
  - {name: hyperhmm, label: "hyperhmm, rate given", false_positive: 0.2, false_negative: 0.2, only: noise (noise=0.2)}
