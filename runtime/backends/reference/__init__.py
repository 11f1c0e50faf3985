"""Any operator that has a NumPy definition."""
