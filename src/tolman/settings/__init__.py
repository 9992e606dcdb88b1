"""The settings that algorithms share, and how values are read. Nothing here imports JAX."""
