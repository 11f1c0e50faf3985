"""Places in the input, and reading what lies between two of them: a shard, or a sample."""
