"""Logs and demonstrations: read, checked, and turned into rows."""
