"""The matrix-product loop nest, and the kernels that are built on it."""
