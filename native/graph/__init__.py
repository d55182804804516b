"""A program as arithmetic on views of memory."""
