"""Replay and rollout buffers: where rows are kept, and how batches are drawn from them."""
