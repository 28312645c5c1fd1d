"""The console as a test sees it."""

import re
from urllib.parse import urlencode, urlsplit

import numpy as np
from playwright.sync_api import expect

PATIENCE_MS = 60_000  # It only ends a hang.
READS = re.compile(
    r"GET .*/(console.*|v1/node|v1/engines|v1/engines/.+/(keys|stats))|POST .*/(lookup|search)"
)


def create(server, engine, rows, key="string", **spec):
    """An engine with the table `t`, from a dict of rows."""
    values = np.array(list(rows.values()), float).tolist()
    spec = {"dim": len(values[0]), "key": key, "placement": "host", **spec}
    server.call("PUT", f"/v1/engines/{engine}", {"tables": {"t": spec}})
    upsert = {"t": {"keys": list(rows), "values": values}}
    server.call("POST", f"/v1/engines/{engine}/update", {"upsert": upsert})


class Console:
    def __init__(self, page):
        self.page = page
        self.requests = []
        self._messages = []
        self._foreseen = ()
        self.neighbours = page.locator("#neighbours ol .key")
        page.on("request", lambda request: self.requests.append(request))
        page.on("pageerror", lambda error: self._messages.append(str(error)))
        # Chromium logs each breach of the policy here, and each request that fails.
        page.on("console", lambda message: self._messages.append(message.text))

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def foresee(self, *failures):
        """Statuses, or Chromium's names of network errors, that this test causes."""
        self._foreseen = tuple(map(str, failures))

    def complaints(self):
        def is_foreseen(message):
            failed = message.startswith("Failed to load resource")
            return failed and any(failure in message for failure in self._foreseen)

        sent = [(request.method, urlsplit(request.url)) for request in self.requests]
        return [message for message in self._messages if not is_foreseen(message)] + [
            f"{method} {url.geturl()}"
            for method, url in sent
            if url.hostname != "127.0.0.1" or not READS.fullmatch(f"{method} {url.path}")
        ]

    def open(self, server, engine=None, table="t", **place):
        fragment = urlencode({"engine": engine, "table": table, **place}) if engine else ""
        self.page.goto(f"{server.url}/console#{fragment}")

    def look_up(self, key):
        self["#key"].fill(key)
        self["#key"].press("Enter")

    def press(self, name):
        self.page.get_by_role("button", name=name).first.click()

    def wait_for(self, key):
        """Until every panel shows this key, which has a row."""
        expect(self["circle.chosen"]).to_have_attribute("data-key", key)
        expect(self["[aria-busy]"]).to_have_count(0)

    def dots(self, kind=""):
        """Each drawn key's x and y."""
        found = self[f".plot circle{kind}[data-key]"].evaluate_all(
            "all => all.map(c => [c.dataset.key, +c.getAttribute('cx'), +c.getAttribute('cy')])"
        )
        return {key: (x, y) for key, x, y in found}

    def scrolls_sideways(self):
        return self["html"].evaluate("html => html.scrollWidth > html.clientWidth")
