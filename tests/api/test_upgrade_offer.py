"""What Java's default client sends. `tests/suites/connections` runs the client itself."""

import json

import pytest

from tests.api.support import T_ROWS
from tests.operations.support import connect, reply_on

OFFER = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"


@pytest.mark.parametrize("padding", [0, 300_000])
@pytest.mark.parametrize("chunked", [False, True])
def test_an_offer_of_h2c_loses_no_body_and_no_connection(placed, chunked, padding):
    engine = placed.create_t()
    with connect(placed.server) as connection:
        for key in (1, 2):
            body = " " * padding + json.dumps({"features": {"t": {"keys": [key]}}})
            rest = f"Content-Length: {len(body)}\r\n\r\n{body}"
            if chunked:
                chunks = (f"{len(chunk):x}\r\n{chunk}\r\n" for chunk in (body[:9], body[9:], ""))
                rest = f"Transfer-Encoding: chunked\r\n\r\n{''.join(chunks)}"
            head = f"POST {engine.path}/lookup HTTP/1.1\r\nHost: localhost\r\n{OFFER}"
            connection.sendall((head + rest).encode())
            assert json.loads(reply_on(connection).body)["features"]["t"]["values"] == [T_ROWS[key]]
