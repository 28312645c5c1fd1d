"""Where the server is, and how it is reached and trusted."""

import os
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlsplit

import pycurl

from .files import PathLike

DEFAULT_URL = "http://127.0.0.1:8080"


class Endpoint(NamedTuple):
    url: str
    """In ASCII, with no slash at its end."""
    options: dict[int, object]
    """libcurl's, for TLS and the proxy."""

    @classmethod
    def of(
        cls, url: str, proxy: str | None, verify: PathLike | bool, cert: PathLike | None
    ) -> "Endpoint":
        url = _checked_url(url)
        options = _tls_options(verify, cert) if url.startswith("https:") else {}
        # Left unset, it is the environment's, whose loopback would be another machine's.
        if proxy is not None or _is_loopback(urlsplit(url).hostname or ""):
            options |= {pycurl.PROXY: proxy or "", pycurl.NOPROXY: ""}
        return cls(url, options)


def _checked_url(url: str) -> str:
    if "@" in url.split("//", 1)[-1].partition("/")[0]:
        raise ValueError("The URL may not hold a user or password. Pass the key on its own.")
    with suppress(ValueError, pycurl.error):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and not set(url) & set("?#"):
            host, path = parts.netloc.encode("idna").decode(), quote(parts.path, "/%:@!$&'()*+,;=")
            checked = f"{parts.scheme}://{host}{path}".rstrip("/")
            pycurl.CurlUrl(checked)
            return checked
    raise ValueError(f"{url!r} is not a server's URL, such as {DEFAULT_URL}.")


def _is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def _tls_options(verify: PathLike | bool, cert: PathLike | None) -> dict[int, object]:
    options: dict[int, object] = {} if cert is None else {pycurl.SSLCERT: _existing(cert)}
    if verify is False:
        return options | {pycurl.SSL_VERIFYPEER: 0, pycurl.SSL_VERIFYHOST: 0}
    if verify is True:
        import certifi  # It is slow to import, and plain HTTP never needs it.

        verify = os.getenv("SSL_CERT_FILE") or os.getenv("SSL_CERT_DIR") or certifi.where()
    # Both are set, so that whatever libcurl was built to trust is not trusted as well.
    path = _existing(verify)
    file, folder = (None, path) if Path(verify).is_dir() else (path, None)
    return options | {pycurl.CAINFO: file, pycurl.CAPATH: folder}


def _existing(path: PathLike) -> bytes:
    """libcurl would find out at each attempt, as a failed connection."""
    return os.fsencode(Path(path).resolve(strict=True))
