"""Passes: autodiff, decomposition and its rules, and simplification."""
