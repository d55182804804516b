"""Symbolic dims, their syntax, and the facts that are known about them."""
