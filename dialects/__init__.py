"""The `pd` dialect: the ops in `pd/`, and here the machinery that turns a Python function into an op."""
