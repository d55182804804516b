"""Paddle's program and weights files."""
