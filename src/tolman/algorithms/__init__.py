"""Learning rules as pure functions. They see no environment, no buffer and no loop."""
