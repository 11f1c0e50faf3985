"""Files on disks, in object stores and on the hub: reading, changing, locking and caching them."""

from .configs import read_config, read_json, read_text, reading
from .digests import digest, digest_files, own_code
from .files import (
    REMOTE_THREADS,
    delete,
    files_under,
    list_folder,
    make_folder,
    map_requests,
    move,
    new_file_in,
    put,
    read,
    sync,
)
from .hub import is_cached, is_in_doubt, pin
from .locations import Location, digest_ends, fetch, fetch_if_present, is_passing, is_same_time
from .lock import FileLock, Lease, Lock
from .model_files import config_beside, find_beside
