"""Experiments: YAML, then a plan, then execution, then the store."""
