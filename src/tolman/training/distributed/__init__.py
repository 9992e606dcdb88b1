"""Training with worker processes: they collect experience, and one learner updates."""
