"""A bucket's two clients: Arrow's lists and streams, obstore's takes whole objects and writes on a condition.

The provider's own library finds the credentials and both are handed them, so that they never disagree.
"""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, cast
from urllib.parse import urlsplit

import pyarrow.fs as pafs
from obstore.exceptions import AlreadyExistsError, BaseError, InvalidPathError, PermissionDeniedError, PreconditionError
from obstore.store import AzureStore, GCSStore, S3Store

from ..errors import SpecError

ATTEMPTS = 6
CONNECT_TIME = timedelta(seconds=10)
SILENCE = timedelta(seconds=60)
"""A request is given up when nothing has come for this long, and is not tried again after this long."""
CREDENTIALS_TIME = timedelta(minutes=1)
"""obstore asks for them again when they are this old. The provider's library knows when to renew them."""

_NOT_THE_OBJECTS_FAULT = re.compile(
    r"<Code>(InvalidAccessKeyId|SignatureDoesNotMatch|\w*Token\w*|RequestTime\w+|RequestExpired|InvalidSecurity"
    r"|Authorization\w+|\w*Authentication\w+|AccountProblem|NotSignedUp|UserProject\w+|\w*Throttl\w+|KMS\.Throttl\w+)</Code>"
)
_opening = threading.Lock()


class S3Bucket:
    def __init__(self, name: str) -> None:
        session, self._credentials = _aws(_variables())
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        endpoint = endpoint or session.get_scoped_config().get("endpoint_url")
        if endpoint:
            endpoint = (endpoint if "://" in endpoint else f"https://{endpoint}").rstrip("/")
            region = os.environ.get("AWS_REGION") or session.get_config_variable("region") or "us-east-1"
        else:
            region = pafs.resolve_s3_region(name)
        self.is_anonymous = self._credentials is None
        self._endpoint, self._region = endpoint, region
        self.store = S3Store(
            name,
            endpoint=endpoint or f"https://s3.{region}.amazonaws.com",
            region=region,
            virtual_hosted_style_request=False,
            skip_signature=self.is_anonymous,
            credential_provider=None if self.is_anonymous else self._provide,
            copy_if_not_exists="header:If-None-Match:*",
            disable_bulk_delete=True,
            **_patience(),
        )

    @property
    def fs(self) -> pafs.FileSystem:
        return _arrow_s3(self._endpoint, self._region, *(() if self.is_anonymous else self._keys()))

    def _keys(self) -> tuple[str, str, str | None]:
        with _credentials_of("AWS"):
            return self._credentials.get_frozen_credentials()[:3]

    def _provide(self) -> Any:
        keys = dict(zip(("access_key_id", "secret_access_key", "token"), self._keys(), strict=True))
        return keys | {"expires_at": _next_asking()}

    def options(self) -> dict[str, str]:
        names = "aws_access_key_id", "aws_secret_access_key", "aws_session_token"
        found = {"aws_skip_signature": "true"} if self.is_anonymous else dict(zip(names, self._keys(), strict=True))
        found |= {"aws_endpoint": self._endpoint, "aws_region": self._region, "allow_http": "true"}
        return {name: value for name, value in found.items() if value}


class GcsBucket:
    def __init__(self, name: str) -> None:
        emulator = os.environ.get("STORAGE_EMULATOR_HOST")
        self._emulator = emulator and (emulator if "://" in emulator else f"http://{emulator}")
        self._credentials = None if emulator else _google(_variables())
        self.is_anonymous = self._credentials is None
        self.store = GCSStore(
            name,
            base_url=self._emulator or "https://storage.googleapis.com",
            skip_signature=self.is_anonymous,
            credential_provider=None if self.is_anonymous else self._provide,
            **_patience(),
        )

    @property
    def fs(self) -> pafs.FileSystem:
        return _arrow_gcs(self._emulator, None if self.is_anonymous else self._token())

    def _token(self) -> str:
        from google.auth.transport.requests import Request

        credentials = cast(Any, self._credentials)
        with _opening, _credentials_of("Google"):
            if not credentials.valid:
                credentials.refresh(Request())
            return credentials.token

    def _provide(self) -> Any:
        return {"token": self._token(), "expires_at": _next_asking()}

    def options(self) -> dict[str, str]:
        """The libraries find Application Default Credentials themselves."""
        found = {"google_base_url": self._emulator, "allow_http": "true"} if self._emulator else {}
        return found | ({"google_skip_signature": "true"} if self.is_anonymous else {})


class AzureContainer:
    """With no key or token in the variables of Azure's own tools, each client takes DefaultAzureCredential."""

    is_anonymous = False

    def __init__(self, name: str) -> None:
        pairs = (each.partition("=") for each in os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";"))
        stated = {key.strip(): value for key, _, value in pairs}

        def setting(key: str, *variables: str) -> str | None:
            return stated.get(key) or next(
                filter(None, (os.environ.get(f"AZURE_STORAGE_{each}") for each in variables)), None
            )

        if not (account := setting("AccountName", "ACCOUNT_NAME", "ACCOUNT")):
            raise SpecError("az:// needs AZURE_STORAGE_ACCOUNT_NAME, or AZURE_STORAGE_CONNECTION_STRING.")
        key = setting("AccountKey", "ACCOUNT_KEY", "KEY")
        sas = None if key else (setting("SharedAccessSignature", "SAS_TOKEN") or "").lstrip("?") or None
        usual = f"https://{account}.blob.{stated.get('EndpointSuffix', 'core.windows.net')}"
        endpoint = (setting("BlobEndpoint", "ENDPOINT") or usual).rstrip("/")
        given = {"account_name": account, "account_key": key, "sas_key": sas, "endpoint": endpoint}
        self._config: Any = {name: value for name, value in given.items() if value}
        provider = None if key or sas else self._provide
        self.store = AzureStore(name, credential_provider=provider, **self._config, **_patience())
        url = urlsplit(endpoint)  # an emulator has the account in its path, and the cloud in its host
        authority = url.netloc if url.path else url.netloc.removeprefix(account)
        reach = {
            f"{api}_storage_{part}": value
            for api in ("blob", "dfs")
            for part, value in (("authority", authority), ("scheme", url.scheme))
        }
        reach["dfs_storage_authority"] = authority.replace(".blob.", ".dfs.")
        self.fs = pafs.AzureFileSystem(account, account_key=key, **reach, **({"sas_token": f"?{sas}"} if sas else {}))

    def _provide(self) -> Any:
        with _credentials_of("Azure"):
            token = _azure(_variables()).get_token("https://storage.azure.com/.default").token
        return {"token": token, "expires_at": _next_asking()}

    def options(self) -> dict[str, str]:
        token = {} if self._config.keys() & {"account_key", "sas_key"} else {"token": self._provide()["token"]}
        return {f"azure_storage_{name}": value for name, value in (self._config | token).items()} | {
            "allow_http": "true"
        }


Bucket = S3Bucket | GcsBucket | AzureContainer


def open_bucket(scheme: str, name: str) -> Bucket:
    with _opening:
        return _bucket(scheme, name, _variables())


@contextmanager
def os_errors(bucket: Bucket) -> Iterator[None]:
    """obstore's errors as Python's own. Whatever is not known to be the object's fault is a `ConnectionError`."""
    try:
        yield
    except (BaseError, FileNotFoundError, ValueError) as error:
        text = " ".join(str(error).partition("\n\nDebug source")[0].split())
        said = re.search(r"<Code>(.*?)</Code>.*?<Message>(.*?)</Message>", text)
        reason = ": ".join(said.groups()) if said else text[:400]
        if _NOT_THE_OBJECTS_FAULT.search(text):
            raise ConnectionError(f"the store does not accept the credentials ({reason})") from error
        if isinstance(error, FileNotFoundError):
            raise FileNotFoundError("there is no such object") from error
        if isinstance(error, AlreadyExistsError | PreconditionError):
            raise FileExistsError("another writer came first") from error
        if isinstance(error, PermissionDeniedError):
            hint = ", and no credentials were found" if bucket.is_anonymous else ""
            raise PermissionError(f"access is denied{hint} ({reason})") from error
        if isinstance(error, InvalidPathError | ValueError) or (said and "400 Bad Request" in text):
            raise OSError(f"the store cannot give it ({reason})") from error
        raise ConnectionError(f"the store failed: {text[:600]}") from error


def _variables() -> tuple[tuple[str, str], ...]:
    """The key of each cache here, since a program may change these between jobs."""
    names = (name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "STORAGE_EMULATOR_HOST")))
    return tuple((name, os.environ[name]) for name in names)


@lru_cache(maxsize=256)
def _bucket(scheme: str, name: str, variables: object) -> Bucket:
    return {"s3": S3Bucket, "gs": GcsBucket, "az": AzureContainer}[scheme](name)


@cache
def _aws(variables: object) -> tuple[Any, Any]:
    from botocore.session import Session

    with _credentials_of("AWS"):
        session = Session()
        return session, session.get_credentials()


@cache
def _google(variables: object) -> Any:
    import google.auth
    from google.auth.exceptions import DefaultCredentialsError

    with _credentials_of("Google"):
        try:
            return google.auth.default(["https://www.googleapis.com/auth/devstorage.read_write"])[0]
        except DefaultCredentialsError:
            if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
                raise
            return None


@cache
def _azure(variables: object) -> Any:
    if not find_spec("azure") or not find_spec("azure.identity"):
        raise ImportError("with no key or token, run: pip install 'batchinfer[azure]'")
    return import_module("azure.identity").DefaultAzureCredential()


@contextmanager
def _credentials_of(provider: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each source of credentials has errors of its own
        raise ConnectionError(f"cannot get {provider} credentials: {error}") from error


def _next_asking() -> datetime:
    return datetime.now(UTC) + timedelta(minutes=5) + CREDENTIALS_TIME  # obstore asks five minutes ahead


def _patience() -> dict[str, Any]:
    times = {"connect_timeout": CONNECT_TIME, "read_timeout": SILENCE, "timeout": timedelta(days=1)}
    retries = {"max_retries": ATTEMPTS - 1, "retry_timeout": SILENCE}
    return {"client_options": {"allow_http": True, **times}, "retry_config": retries}


@lru_cache(maxsize=32)
def _arrow_s3(endpoint: str | None, region: str, *keys: Any) -> pafs.FileSystem:
    identity = dict(zip(("access_key", "secret_key", "session_token"), keys, strict=False)) or {"anonymous": True}
    return pafs.S3FileSystem(
        endpoint_override=endpoint,
        region=region,
        retry_strategy=pafs.AwsStandardS3RetryStrategy(max_attempts=ATTEMPTS),
        connect_timeout=CONNECT_TIME.total_seconds(),
        request_timeout=SILENCE.total_seconds(),
        **identity,
    )


@lru_cache(maxsize=32)
def _arrow_gcs(emulator: str | None, token: str | None) -> pafs.FileSystem:
    scheme, _, host = (emulator or "https://").partition("://")
    return pafs.GcsFileSystem(
        anonymous=token is None,
        access_token=token,
        credential_token_expiration=datetime.now(UTC) + timedelta(days=1) if token else None,
        scheme=scheme,
        endpoint_override=host or None,
        retry_time_limit=SILENCE,
    )
