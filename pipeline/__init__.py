"""Rows to rows: one job from its input, through its steps on a pool of workers, to its destination."""
