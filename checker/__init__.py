"""Evidence that a gradient is right, or that two programs are equal."""
