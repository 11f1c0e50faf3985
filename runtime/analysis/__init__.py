"""What a graph does with rows, read from the graph without running it."""
