"""One method on one dataset: the timed fit, its uncertainty, its tables and its file."""
