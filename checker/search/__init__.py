"""The search for a shape and values at which two programs differ."""
