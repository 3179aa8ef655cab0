"""Frozen values, and the readers that make them from text and JSON."""
