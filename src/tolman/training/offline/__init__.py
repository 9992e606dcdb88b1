"""Learning from logs, with no environment."""
