"""The reference: every op on NumPy, in xDSL's interpreter. It never sees the rules that it verifies."""
