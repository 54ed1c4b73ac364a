"""Norms and condition numbers."""
