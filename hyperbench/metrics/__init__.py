"""Measures of how far two fitted dynamics differ."""
