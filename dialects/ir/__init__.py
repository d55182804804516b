"""Ops as xDSL operations: their classes and syntax, and how a block is analysed, replayed and built."""
