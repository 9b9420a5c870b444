name: leaderboard
description: >
  Every method on real data of up to 12 traits, and on each family of synthetic truths with records taken by step
  and on a clock: how well it predicts unseen records, how close it comes to the truth, and how long it takes. In the
  random families each seed draws a new truth; single, double and logic have one, and a seed draws new records. A
  family counts once, as do the tables of one group of patients. A cancer cohort keeps at most its 12 commonest
  alterations, and many have fewer. The cohort Ov_CNV is ovarian again, and is left out. hypertraps gets up to an hour
  for a real dataset and ten seconds for each of its folds. On the 140 synthetic ones it gets four seconds, and one
  for a fold, under a name of its own.
suite:
  name: simulated
  version: 1
  reference: independent
  datasets: &synthetic-names [random-pairwise, random-dag, random-higher-order, fitness-landscape, single, double, logic]
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
folds: 5
timeout_seconds: 4000
show: [ovarian]
datasets:
  - name: cancer-cohort
    n_traits: 12
    seeds: &once [0]
    cohort: [
      # The test sets.
      Lu, Ov, Ov_drv, Col_msi, Col_mss, Col_msi_co, Col_mss_co, GBM_CNA, GBM_mo, GBM_coo, BRCA_ba_s, BRCA_he_s,
      # The design sets.
      ACML, ACML_co, Col_ge, Col_pa, GBM_ge, GBM_pa, Pan_ge, Pan_pa, all_pa,
    ]
  - {name: ovarian, seeds: *once}
  - {name: tuberculosis, seeds: *once}
  - {name: breast, seeds: *once}
  - {name: colorectal, seeds: *once}
  - {name: renal, seeds: *once}
  - {name: tcga-lung, seeds: *once}
  - {name: mro, seeds: *once}
  - &synthetic {name: random-pairwise, study: random-pairwise, n_traits: 7, n_records: 500, sampling: [step, clock]}
  - {<<: *synthetic, name: random-dag, study: random-dag}
  - {<<: *synthetic, name: random-higher-order, study: random-higher-order}
  - {<<: *synthetic, name: fitness-landscape, study: fitness-landscape}
  - {<<: *synthetic, name: single, study: single, jitter: 0.7}
  - {<<: *synthetic, name: double, study: double}
  - {<<: *synthetic, name: logic, study: logic, n_traits: 6, n_records: 2000}
methods:
  - auto
  - mk
  - hyperhmm-smooth
  - hyperhmm
  - hyperhmm-viterbi
  - hyperhmm-chain
  - name: hypertraps
    max_seconds: 3600
    fold_seconds: 10
    only: [cancer-cohort, ovarian, tuberculosis, breast, colorectal, renal, tcga-lung, mro]
  - name: hypertraps
    label: hypertraps in 4 s
    max_seconds: 4
    fold_seconds: 1
    only: *synthetic-names
  - pairwise
  - independent
  - uniform
  - mhn
  - omhn
  - {name: omhn, label: omhn (best penalty), one_standard_error: false}
  - cbn
  - oncotree
  - capri
