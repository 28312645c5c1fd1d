"""The snapshot store in an S3 or Google Cloud Storage bucket."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from obstore.exceptions import BaseError, NotFoundError
from obstore.store import ObjectStore, from_url

from app.store.errors import Away, Missing
from app.store.files.interface import Files
from app.store.files.marker import MARKER
from tpu.errors import StartupError

MISSING = FileNotFoundError, NotFoundError
# What goes into a request's URL or headers. obstore takes any text, and panics when it sends it.
_S3_SETTINGS = {
    "AWS_(ENDPOINT|ENDPOINT_URL|ENDPOINT_URL_S3)": (
        r"(?i:https?)://[!-~]+",
        "a URL that starts with https:// or http://",
    ),
    "AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|TOKEN|REGION|DEFAULT_REGION)": (
        r"[!-~]*",
        "ASCII",
    ),
}


class Bucket:
    """A prefix in a bucket. Credentials and the endpoint come from the environment."""

    def __init__(self, url: str, flag: str, timeout_seconds: float) -> None:
        if not re.fullmatch(r"(s3|gs)://[\w.-]+(/[^?#]*)?", url):
            raise StartupError(f"{flag} takes a folder, s3://bucket/prefix or gs://bucket/prefix.")
        if url.startswith("s3:"):
            _check_s3_settings()
        self.url = url.rstrip("/")
        timeout = timedelta(seconds=timeout_seconds)
        try:
            self.store: ObjectStore = from_url(
                self.url,
                client_options={
                    # A large download may take long, but never in silence.
                    "timeout": timedelta(days=1),
                    "read_timeout": 3 * timeout,
                    # Only an endpoint that the operator spelt with http:// uses it.
                    "allow_http": True,
                },
                retry_config={"max_retries": 4, "retry_timeout": timeout},
            )
        except (BaseError, ValueError) as error:
            raise StartupError(f"{flag} {self.url} cannot be used: {_cause(error)}.") from error

    @contextmanager
    def reached(self) -> Iterator[ObjectStore]:
        try:
            yield self.store
        except (BaseError, OSError) as error:
            message = (
                f"{self.url} cannot be reached ({_cause(error)}). "
                "Retry, or check the bucket's name and credentials."
            )
            raise Away("storage_unavailable", message) from error
        except BaseException as error:
            # A Rust panic's class cannot be imported, and passes every `except Exception`.
            if type(error).__name__ != "PanicException":
                raise
            message = f"No request for {self.url} can be made ({error}). Check its endpoint."
            raise Away("storage_unavailable", message) from error


def _check_s3_settings() -> None:
    """Never quotes a value, which may be a secret."""
    for name, value in os.environ.items():
        for names, (form, described) in _S3_SETTINGS.items():
            if re.fullmatch(names, name) and not re.fullmatch(form, value):
                raise StartupError(f"{name} must be {described}, with no space or line break.")


def _cause(error: Exception) -> str:
    """Leaves out the reply's body, which may quote the signed request."""
    line = str(error).partition("\n")[0].partition("<")[0]
    code = re.search(r"<Code>(\w+)</Code>", str(error))
    return re.sub(r" in [\d.]+\w?s\b.*? - ", ": ", line).rstrip(":. ") + (
        f" {code[1]}" if code else ""
    )


class ObjectFiles(Files):
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket

    def location(self, name: str = "") -> str:
        return f"{self._bucket.url}/{name}"

    def write(self, name: str, data: bytes | memoryview) -> None:
        # Files are small enough for one request, and a crash then leaves no upload half done.
        with self._bucket.reached() as store:
            store.put(name, data, use_multipart=False)

    def read(self, name: str) -> bytes:
        with self._bucket.reached() as store:
            try:
                return store.get(name).bytes().to_bytes()
            except MISSING:
                # A missing bucket, or a store that is still starting, answers 404 too.
                if MARKER not in self.names() or name in self._within(name.rpartition("/")[0]):
                    raise
        raise Missing(self.location(name), "it is not there")

    def names(self) -> list[str]:
        with self._bucket.reached() as store:
            top = store.list_with_delimiter()
        return sorted([*top["common_prefixes"], *(file["path"] for file in top["objects"])])

    def delete(self, folder: str) -> None:
        with self._bucket.reached() as store:
            if names := self._within(folder):
                store.delete(names)

    def delete_file(self, name: str) -> None:
        with self._bucket.reached() as store:
            store.delete(name)

    def _within(self, folder: str) -> list[str]:
        return [file["path"] for file in self._bucket.store.list(folder).collect()]
