"""Putting Tiphys in a cluster."""
