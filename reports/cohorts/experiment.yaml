name: cohorts
description: >
  Every method on twelve tables of cancer patients that no method was designed on. They are seven groups of patients,
  and each group counts once. The three glioblastoma tables probably share patients with a design set. A table keeps
  at most its 12 commonest alterations, and five have fewer: 3, 4, 6, 9 and 9.
  hypertraps gets up to ten minutes for each fit, folds included.
  omhn runs with its package's choice of penalty, and with the one that predicts best.
suite: {name: cohorts, version: 1, reference: independent}
folds: 5
timeout_seconds: 900
metrics: [ordering_distance]
show: []
datasets:
  - name: cancer-cohort
    n_traits: 12
    cohort: [Lu, Ov, Ov_drv, Col_msi, Col_mss, Col_msi_co, Col_mss_co, GBM_CNA, GBM_mo, GBM_coo, BRCA_ba_s, BRCA_he_s]
methods:
  - auto
  - hyperhmm-smooth
  - hyperhmm
  - hyperhmm-viterbi
  - hyperhmm-chain
  - {name: hypertraps, max_seconds: 600}
  - pairwise
  - independent
  - uniform
  - mhn
  - omhn
  - {name: omhn, label: omhn (best penalty), one_standard_error: false}
  - cbn
  - oncotree
  - capri
