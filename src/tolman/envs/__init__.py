"""Adapters that step any kind of environment, many at a time, behind one interface."""
