"""Model file formats. Only the process that prepares a model imports these."""
