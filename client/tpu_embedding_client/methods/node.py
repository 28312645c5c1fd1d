"""The server's own state."""

import msgspec

from ..core import Core
from ..replies import Node, Probe
from ..steps import Steps, method


class NodeMethods(Core):
    @method
    def node(self) -> Steps[Node]:
        """The server's state, devices and memory."""
        return self._ask(Node, self._request("GET", "/v1/node"))

    @method
    def ready(self) -> Steps[Probe]:
        """True if the server takes traffic. Not retried."""
        return self._probe("/readyz")

    @method
    def live(self) -> Steps[Probe]:
        """False if a restart would help. Not retried."""
        return self._probe("/livez")

    @method
    def metrics(self) -> Steps[str]:
        """Prometheus text."""
        return (yield from self._fetch(self._request("GET", "/metrics"))).body.decode()

    def _probe(self, target: str) -> Steps[Probe]:
        received = yield self._request("GET", target)
        passed = received.status == 200
        try:
            probe = msgspec.json.decode(received.body, type=Probe)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise (self._unexpected(error) if passed else self._refusal(received)) from error
        return Probe(probe.state, probe.reason, passed)
