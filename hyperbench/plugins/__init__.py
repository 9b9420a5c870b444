"""The contracts for methods, datasets and metrics, and the registry that finds them."""
