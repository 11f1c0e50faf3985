"""From a graph to a prepared model."""
