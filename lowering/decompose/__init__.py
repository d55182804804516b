"""Rewrites a program until a target takes every op and dtype in it."""
