"""Running an agent in an environment: training, resuming and evaluating."""
