"""Rows to rows: sources, the shard plan, the scheduler, Ray actors and the Parquet sink."""
