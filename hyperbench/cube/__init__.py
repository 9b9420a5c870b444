"""The hypercube: fitted dynamics, the kernels that methods share, orderings and paths."""
