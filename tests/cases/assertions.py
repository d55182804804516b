from case import Case, given, real

CASES = [Case("asserted", real("a", "b"), given([True, True], "bool"), numpy=lambda x, _: x)]
