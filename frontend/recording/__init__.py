"""Runs a user's Python once, for real, and notes what it reads, what it writes and what it asks of Paddle."""
