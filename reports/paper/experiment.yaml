name: paper
description: >
  The study of Moen & Johnston 2023 (Bioinformatics 39:btac803). The fits of single, double and logic are the
  counterparts of its Figure 2, ovarian of Figure 3, tuberculosis of Figure 4, and the runtime table of its Table
  S1. "as published" is HyperTraPS with 2,000 sampled paths and the paper's Gaussian step, stopped by the paper's
  rule, which is not convergence; "exact Gaussian" changes only the likelihood; "hypertraps" is this project's default. The paper runs one
  chain, so the speed claims charge one chain's share of a run's time. All the programs are this project's, so those
  ratios compare algorithms and not the authors' code. Where the paper gives no number, the test's threshold is ours.
  Its drug names seem to be permuted against
  the source table: its PZA is the table's STR, and its AMI the table's PRO.
seeds: [0, 1]
timeout_seconds: 900
show: [single, double, logic, ovarian, tuberculosis]
datasets:
  - {name: single, study: single, n_traits: 5, copies: 4}
  - {name: double, study: double, n_traits: 5, copies: 4}
  - {name: logic, copies: 2}
  - ovarian
  - tuberculosis
  - {name: single, label: single by L, study: single, n_traits: [5, 7, 9], copies: 2}
  - {name: double, label: double by L, study: double, n_traits: [5, 7, 9], copies: 2}
  - {name: single, label: single by N, study: single, n_traits: 5, copies: [1, 8, 16]}
  - {name: double, label: double by N, study: double, n_traits: 5, copies: [1, 8, 16]}
methods:
  - {name: hyperhmm, bootstrap: 100}
  - &published
    name: hypertraps
    label: as published (σ 0.75)
    likelihood: sampled
    paths: 2000
    kernel: gaussian
    sigma: 0.75
    ensembles: 2
    stop: paper
    max_seconds: 300
    only: &synthetic [single, double, logic]
  - {<<: *published, label: "as published (σ 0.25)", sigma: 0.25, only: &real [ovarian, tuberculosis]}
  - {<<: *published, label: "exact Gaussian (σ 0.75)", likelihood: exact}
  - {<<: *published, label: "exact Gaussian (σ 0.25)", likelihood: exact, sigma: 0.25, only: *real}
  - {name: hypertraps, max_seconds: 120}
  - mhn
  - oncotree
  - capri
claims:
  # A quoted probability holds if ours rounds to it.
  - text: "ovarian: P(8q+ | ∅)"
    printed: "0.473"
    value: {method: hyperhmm, dataset: ovarian, next: "8q+"}
    at_least: 0.4725
    at_most: 0.4735
  - text: "ovarian: P(5q- | ∅)"
    printed: "0.196"
    value: {method: hyperhmm, dataset: ovarian, next: "5q-"}
    at_least: 0.1955
    at_most: 0.1965
  - text: "ovarian: P(1q+ | ∅)"
    printed: "0.234"
    value: {method: hyperhmm, dataset: ovarian, next: "1q+"}
    at_least: 0.2335
    at_most: 0.2345
  - text: "ovarian: P(8q+ | 5q-)"
    printed: "1.04e-11"
    value: {method: hyperhmm, dataset: ovarian, next: "8q+", given: "5q-"}
    at_least: 1.035e-11
    at_most: 1.045e-11
  - text: "ovarian: P(8q+ | 1q+)"
    printed: "0.0485"
    value: {method: hyperhmm, dataset: ovarian, next: "8q+", given: "1q+"}
    at_least: 0.04845
    at_most: 0.04855
  - text: "ovarian: P(8q+ | 5q-, 1q+)"
    printed: "0.132"
    value: {method: hyperhmm, dataset: ovarian, next: "8q+", given: "5q-, 1q+"}
    at_least: 0.1315
    at_most: 0.1325
  - text: "tuberculosis: P(INH | ∅)"
    printed: "0.762"
    value: {method: hyperhmm, dataset: tuberculosis, next: INH}
    at_least: 0.7615
    at_most: 0.7625
  - text: "tuberculosis: P(STR | ∅), the paper's P(PZA | ∅)"
    printed: "0.0136"
    value: {method: hyperhmm, dataset: tuberculosis, next: STR}
    at_least: 0.01355
    at_most: 0.01365
  - text: "tuberculosis: P(PRO | ∅), the paper's P(AMI | ∅)"
    printed: "0.0778"
    value: {method: hyperhmm, dataset: tuberculosis, next: PRO}
    at_least: 0.07775
    at_most: 0.07785
  - text: "tuberculosis: P(PRO | INH), the paper's P(AMI | INH)"
    printed: "0.0382"
    value: {method: hyperhmm, dataset: tuberculosis, next: PRO, given: INH}
    at_least: 0.03815
    at_most: 0.03825
  - text: "tuberculosis: P(PRO | STR), the paper's P(AMI | PZA)"
    printed: "< 1e-90"
    value: {method: hyperhmm, dataset: tuberculosis, next: PRO, given: STR}
    at_most: 1.0e-90
  - text: "tuberculosis: P(PRO | INH, STR), the paper's P(AMI | INH + PZA)"
    printed: "0.0687"
    value: {method: hyperhmm, dataset: tuberculosis, next: PRO, given: "INH, STR"}
    at_least: 0.06865
    at_most: 0.06875
  - text: "HyperHMM with 100 bootstraps is two orders of magnitude or more faster than HyperTraPS as published: synthetic data"
    printed: "100 to 1,000"
    value: {method: "as published (σ 0.75)", column: chain_seconds, lower_bound_unless: paper_rule_met}
    divided_by: {method: hyperhmm, column: fit_seconds}
    at_least: 100
  - text: "HyperHMM with 100 bootstraps is two orders of magnitude or more faster than HyperTraPS as published: real data"
    printed: "100 to 1,000"
    value: {method: "as published (σ 0.25)", column: chain_seconds, lower_bound_unless: paper_rule_met}
    divided_by: {method: hyperhmm, column: fit_seconds}
    at_least: 100
  - text: "HyperHMM with 100 bootstraps is two orders of magnitude or more faster than the same chain on the exact likelihood: synthetic data"
    added: true
    value: {method: "exact Gaussian (σ 0.75)", column: chain_seconds, lower_bound_unless: paper_rule_met}
    divided_by: {method: hyperhmm, column: fit_seconds}
    at_least: 100
  - text: "HyperHMM with 100 bootstraps is two orders of magnitude or more faster than the same chain on the exact likelihood: real data"
    added: true
    value: {method: "exact Gaussian (σ 0.25)", column: chain_seconds, lower_bound_unless: paper_rule_met}
    divided_by: {method: hyperhmm, column: fit_seconds}
    at_least: 100
  - text: "HyperHMM with 100 bootstraps is two orders of magnitude or more faster than this project's sampler, run until independent ensembles agree"
    added: true
    value: {method: hypertraps, column: fit_seconds}
    divided_by: {method: hyperhmm, column: fit_seconds}
    at_least: 100
  - text: "single: the orderings agree (ordering distance to the converged posterior)"
    added: true
    value: {method: hyperhmm, dataset: single, metric: ordering_distance, versus: hypertraps}
    at_most: 0.15
  - text: "double: the orderings agree (ordering distance to the converged posterior)"
    added: true
    value: {method: hyperhmm, dataset: double, metric: ordering_distance, versus: hypertraps}
    at_most: 0.15
  - text: "ovarian: the orderings agree (ordering distance to the converged posterior)"
    printed: "agree well"
    value: {method: hyperhmm, dataset: ovarian, metric: ordering_distance, versus: hypertraps}
    at_most: 0.15
  - text: "tuberculosis: the orderings agree (ordering distance to the converged posterior)"
    printed: "agree well"
    value: {method: hyperhmm, dataset: tuberculosis, metric: ordering_distance, versus: hypertraps}
    at_most: 0.15
  - text: "single: bootstrap spread over posterior spread"
    printed: "agrees well"
    value: {method: hyperhmm, dataset: single, column: mean_sd}
    divided_by: {method: hypertraps, dataset: single, column: mean_sd}
    at_least: 0.5
    at_most: 2
  - text: "double: bootstrap spread over posterior spread"
    printed: "agrees well"
    value: {method: hyperhmm, dataset: double, column: mean_sd}
    divided_by: {method: hypertraps, dataset: double, column: mean_sd}
    at_least: 0.5
    at_most: 2
  - text: "logic: HyperHMM's flux on false edges"
    printed: "captured"
    value: {method: hyperhmm, dataset: logic, metric: spurious_flux}
    at_most: 0.01
  - text: "logic: HyperTraPS's flux on false edges"
    printed: "many spurious transitions"
    value: {method: hypertraps, dataset: logic, metric: spurious_flux}
    at_least: 0.05
  - text: "logic: MHN's flux on false edges"
    printed: "many spurious transitions"
    value: {method: mhn, dataset: logic, metric: spurious_flux}
    at_least: 0.05
  - text: "double: HyperTraPS captures both pathways (edge distance to the truth)"
    printed: "captured"
    value: {method: hypertraps, dataset: double, metric: edge_distance}
    at_most: 0.15
  - text: "double: MHN captures both pathways (edge distance to the truth)"
    printed: "captured"
    value: {method: mhn, dataset: double, metric: edge_distance}
    at_most: 0.15
  - text: "double: Oncotree does not (edge distance to the truth)"
    printed: "one path, or uniform"
    value: {method: oncotree, dataset: double, metric: edge_distance}
    at_least: 0.4
  - text: "double: CAPRI does not (edge distance to the truth)"
    printed: "one path, or uniform"
    value: {method: capri, dataset: double, metric: edge_distance}
    at_least: 0.4
