"""Lets schemathesis send the MessagePack bodies that openapi.json offers."""

import msgpack
import schemathesis


@schemathesis.serializer("application/msgpack")
def pack(_, value):
    # An integer past 64 bits goes as its digits.
    return msgpack.packb(value, default=str, unicode_errors="surrogatepass")
