"""Implicit Q-learning and behaviour cloning, which learn from logs."""
