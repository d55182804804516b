"""Plans, memory and threads: what a call does."""
