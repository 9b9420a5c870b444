name: trees
description: >
  What losses, errors, few tips and an uneven pace cost on a tree, for the default, for the whole-tree likelihood on a
  strict clock and for a method on reconstructed pairs. Each truth is an L² model of 5 traits, on a Yule tree of
  height 1. In an era, nothing changes until the last 15% of the time. Chosen tips are those of an era that have at least
  two traits. In bursts, each branch has a random pace. A plasmid brings two traits at once. A seed has the same truth in
  every setting, so the ranking's units are the seeds.
suite: {name: trees, version: 1, reference: independent}
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
timeout_seconds: 600
metrics: [ordering_distance, precedence_distance, carrier_order_distance]
show: [losses (loss_rate=1)]
datasets:
  - &truth
    name: random-pairwise
    label: losses
    study: trees
    kind: tree
    n_traits: 5
    n_records: 1000
    strength: 1
    base_rates: even
    base_spread: 1.5
    loss_rate: [0, 0.3, 1]
  - {<<: *truth, label: errors, loss_rate: 0, false_negative: [0.02, 0.05, 0.1]}
  - {<<: *truth, label: tips, loss_rate: 0.3, n_records: [100, 500, 2500]}
  - &uneven
    <<: *truth
    label: era
    seeds: [0, 1, 2, 3, 4]
    n_records: 500
    loss_rate: [0, 0.3]
    false_negative: [0, 0.05]
    era: 0.15
    pace: 6
  - {<<: *uneven, label: chosen tips, n_records: 800, min_traits: 2}
  - {<<: *uneven, label: bursts, era: 1, pace: 1, burst_shape: 0.3}
  - {<<: *uneven, label: plasmid, era: 1, pace: 1, plasmid_rate: 0.3}
methods:
  - auto
  - mk
  - {name: mk, label: mk (gains only), reversible: false, estimate_errors: false}
  - {name: hyperhmm-smooth, bootstrap: 30}
  - independent
