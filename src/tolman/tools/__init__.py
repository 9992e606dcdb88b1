"""What the commands do beyond training."""
