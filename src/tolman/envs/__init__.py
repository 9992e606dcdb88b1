"""Spaces, and the environments that have them."""
