"""Our own back end: rewrites that fuse, and kernels that are compiled for this CPU."""
