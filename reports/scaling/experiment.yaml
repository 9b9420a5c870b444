name: scaling
description: >
  Total time, time an iteration and peak memory, against the number of traits and the number of records.
  On double, three quarters of the cube lies below an observed state, so hyperhmm cannot avoid 2^L.
seeds: [0, 1, 2]
timeout_seconds: 120
metrics: [ordering_distance]
show: []
datasets:
  - {name: double, study: double, n_traits: [6, 8, 10, 12, 14, 16, 18, 20, 22], copies: 2}
  - {name: double, label: double (small), study: double, n_traits: [4, 6, 8, 10], copies: 4}
  - {name: random-pairwise, label: snapshots, n_traits: 12, n_records: [100, 1000, 10000, 100000, 1000000]}
  - {name: random-pairwise, label: pairs, kind: pairs, n_traits: 10, n_records: [100, 1000, 10000, 100000, 1000000]}
methods:
  - hyperhmm
  - {name: hyperhmm-chain, only: [double (small), snapshots]}
  - {name: hyperhmm-viterbi, only: [double (small), snapshots, pairs]}
  - {name: hypertraps, max_seconds: 10, only: double (small)}
