"""What makes an op of a Python function: tensors, schemas, traits, handlers and the tape."""
