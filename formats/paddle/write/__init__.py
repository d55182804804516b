"""`pd` ops to a program for `paddle.jit.load`."""
