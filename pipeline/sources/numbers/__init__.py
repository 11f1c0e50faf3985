"""Text to numbers. `convert` loads Arrow's compute functions, so it is imported only where it is needed."""
