"""Fixtures: a real Azurite on loopback."""

import base64
import os
import shutil
import socket
import subprocess
import uuid
from contextlib import suppress

import pytest

from batchinfer.pipeline.storage import Location

from .harness import wait_for

ACCOUNT, KEY = "testaccount", base64.b64encode(b"a key for tests").decode()


@pytest.fixture(scope="session")
def azure_endpoint():
    if not (program := shutil.which("azurite-blob")):
        pytest.skip("`azurite-blob` is not on the PATH (npm's azurite has it)")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]

    def is_ready():
        assert server.poll() is None, "Azurite has ended"
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    flags = "--silent --inMemoryPersistence --disableTelemetry --skipApiVersionCheck --blobHost 127.0.0.1 --blobPort"
    variables = {"PATH": os.environ["PATH"], "AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
    with subprocess.Popen([program, *flags.split(), str(port)], env=variables) as server:
        try:
            wait_for(is_ready)
            yield f"http://127.0.0.1:{port}/{ACCOUNT}"
        finally:
            server.kill()


@pytest.fixture
def azure_container(azure_endpoint, monkeypatch):
    """The `az://` URI of a new, empty container."""
    settings = f"AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={azure_endpoint};"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", settings)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "127.0.0.1")
    container = Location.parse(f"az://container-{uuid.uuid4().hex}")
    container.fs.create_dir(container.path)
    return str(container)
