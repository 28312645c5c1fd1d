"""A server that parses each request and does nothing else: the floor under a lookup's cost."""

import asyncio
import sys

import httptools
import uvloop

REPLY = b"HTTP/1.1 200 OK\r\ncontent-length: 400\r\n\r\n" + bytes(400)


class FixedReply(asyncio.Protocol):
    def connection_made(self, transport):
        self._transport, self._parser = transport, httptools.HttpRequestParser(self)

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_message_complete(self):
        self._transport.write(REPLY)


async def serve(port):
    server = await asyncio.get_running_loop().create_server(FixedReply, "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
