"""Saving all that an installation knows, and putting it back."""
