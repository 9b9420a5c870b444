"""The built-in datasets: synthetic generators and the catalogue of public data."""
