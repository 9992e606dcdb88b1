"""What Tolman writes to disk: checkpoints, run folders and metrics."""
