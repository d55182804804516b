"""Programs, weights and arrays as files."""
