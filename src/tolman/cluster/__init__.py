"""Starts or joins Ray. Only `connection` imports it, and only when it is used."""
