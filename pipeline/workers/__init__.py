"""Where rows are scored: the loop that a worker runs, and the pools that start workers.

It exports nothing, since an actor imports it before it has sized the libraries' thread pools.
"""
