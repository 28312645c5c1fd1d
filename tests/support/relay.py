"""A TCP relay on loopback, to put faults between a server and what it depends on."""

import random
import socket
import threading
from contextlib import suppress


def free_port():
    """Below the ephemeral range, so that no outgoing connection takes it during a restart."""
    while True:
        port = random.SystemRandom().randrange(20_000, 32_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class Link:
    """One connection through the relay."""

    def __init__(self, caller, target):
        self.caller, self.target = caller, target
        self.lose_reply = False

    def cut(self):
        for end in (self.caller, self.target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Relay:
    def __init__(self, target_port):
        self.refusing = False
        self.flowing = threading.Event()
        """While it is clear, connections stay open and nothing passes."""
        self.flowing.set()
        self.target_port = target_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._links, self._traps = set(), []
        threading.Thread(target=self._accept, daemon=True).start()

    def on_next(self, text, action):
        """Calls `action(link)` before bytes that hold `text` pass. The event is set after it."""
        sprung = threading.Event()
        self._traps.append((text, action, sprung))
        return sprung

    def cut(self):
        for link in list(self._links):
            link.cut()

    def go_away(self):
        """Cuts every connection, and refuses new ones until `refusing` is cleared."""
        self.refusing = True
        self.cut()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
        self.flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                caller, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(caller,), daemon=True).start()

    def _serve(self, caller):
        with suppress(OSError), caller, socket.socket() as target:
            if self.refusing:
                return
            target.connect(("127.0.0.1", self.target_port))
            for end in (caller, target):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._links.add(link := Link(caller, target))
            replies = threading.Thread(target=self._pass, args=(link, target, caller), daemon=True)
            replies.start()
            self._pass(link, caller, target)
            replies.join()
            self._links.discard(link)

    def _pass(self, link, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.flowing.wait()
                if source is link.caller:
                    self._spring(link, data)
                elif link.lose_reply:
                    break
                sink.sendall(data)
        self.flowing.wait()
        link.cut()

    def _spring(self, link, data):
        for trap in list(self._traps):
            text, action, sprung = trap
            if text in data:
                try:
                    self._traps.remove(trap)
                except ValueError:
                    continue
                action(link)
                sprung.set()


def lose_request(link):
    link.cut()


def lose_reply(link):
    link.lose_reply = True
