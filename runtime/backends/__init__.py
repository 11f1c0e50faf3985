"""The ways to run a graph's nodes."""
