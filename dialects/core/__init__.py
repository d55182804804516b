"""What makes an op of a Python function: tensors, schemas, traits, contexts and the tape."""
