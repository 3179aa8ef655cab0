"""Tiphys keeps Kubernetes clusters equal to Git."""
