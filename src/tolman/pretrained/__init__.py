"""Weights from elsewhere: a frozen encoder for observations, or a starting point for training."""
