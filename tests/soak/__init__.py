"""`make soak`: changes and faults at random, then a check of what the replicas did."""
