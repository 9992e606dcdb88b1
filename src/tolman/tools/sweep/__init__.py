"""`tolman sweep`: runs over seeds and a grid of settings."""
