"""Machine code from Python: a small vector language, compiled by LLVM."""
