"""`Program`, tracing, the command line and the xDSL plugin."""
