"""Graph rewrites. `runtime/stages.py` has the order in which they run."""
