"""Files on disks, in object stores and on the hub: reading, changing, locking and caching them."""

from .digests import digest
from .files import REMOTE_THREADS, delete, list_folder, make_folder, move, new_file_in, put, read, sync
from .locations import Location, digest_ends, is_passing, is_same_time
from .lock import FileLock, Lease, Lock
