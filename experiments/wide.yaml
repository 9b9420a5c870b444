name: wide
description: >
  Real data with 19 to 66 traits, and the double pathway up to 500. A method that cannot take a dataset skips
  it with its estimate of the cost.
timeout_seconds: 300
show: [glioblastoma, mtdna]
datasets:
  - glioblastoma
  - tuberculosis-genes
  - {name: tcga-lung, n_traits: 26}
  - aml
  - mtdna
  - {name: double, n_traits: [30, 60, 120, 250, 500], n_records: 2000, jitter: 5}
methods:
  - hyperhmm
  - hyperhmm-smooth
  - hyperhmm-chain
  - independent
  - {name: hypertraps, max_seconds: 20}
