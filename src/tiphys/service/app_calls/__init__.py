"""Argo CD's calls on applications, with replies in its shapes. Only the server runs these."""
