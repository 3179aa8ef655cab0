"""`make bench`: one workload on each controller, side by side."""
