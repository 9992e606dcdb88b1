"""The agent: `Agent`, then a `Collector`, the `Runtime`, the pure `Core`, and the algorithm."""
