"""Each kind of stage: the code that it runs, and the tables that tell that code the sizes of one call."""
