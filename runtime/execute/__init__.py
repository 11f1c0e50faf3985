"""Running a prepared model: kernels, plans, memory and threads."""
