"""Files on disks, in object stores and on the hub: reading, changing, locking and caching them.

It exports nothing, so that each process loads only the clients that it uses.
"""
