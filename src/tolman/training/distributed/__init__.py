"""Training with worker processes, on Ray. Only `cluster` imports Ray, and only when it is used."""
