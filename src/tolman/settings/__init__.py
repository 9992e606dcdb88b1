"""Settings, presets and run configurations. Nothing here imports JAX."""
