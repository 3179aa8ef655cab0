"""Checks of an installation, ours or Argo CD's. Nothing in the cluster is written."""
