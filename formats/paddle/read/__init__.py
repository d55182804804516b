"""Paddle's programs to `pd` ops."""
