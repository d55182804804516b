"""Folds, and the pass that applies them."""
