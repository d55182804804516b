"""Passes that give a function a new signature, such as autodiff, vmap and split."""
