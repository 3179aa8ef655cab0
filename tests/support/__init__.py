"""Helpers that drive Tiphys from outside."""
