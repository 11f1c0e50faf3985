"""What a graph does with rows, nulls and categories, read from the graph without running it."""
