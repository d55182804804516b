"""The calls to Paddle that a recording found: how they are compiled, checked against eager mode, and run."""
