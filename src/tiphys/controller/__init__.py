"""When to act: the queue, the reconcile loop, operations and deletion."""
