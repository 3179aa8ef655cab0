"""This machine: the cache folder, other programs, and sharing its capacity."""
