"""Retakes docs/console.png, of a made-up shop. After `.ci/suites/console` has run once:

    .venv-console/bin/python -m tests.suites.console.screenshot

The page uses the font Inter where it is installed (Debian's fonts-inter).
"""

import socket
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import expect

from tests.suites.console.chromium import SERVE, chromium
from tests.support.server import ROOT, Server

DIM = 64
DEPARTMENTS = {
    "wool cotton linen silk cashmere fleece denim tweed velvet alpaca": (
        "scarf hat gloves socks jumper cardigan coat shirt jacket trousers shawl poncho "
        "waistcoat skirt dress blazer mittens hoodie robe slippers"
    ),
    "steel copper enamel ceramic glass iron stoneware bamboo tin porcelain": (
        "kettle teapot mug pan wok bowl jug whisk ladle colander grater plate tray pot "
        "funnel skillet sieve cup saucer canister"
    ),
    "oak pine walnut birch teak rattan maple ash cherry beech": (
        "table chair stool desk shelf bench wardrobe bed dresser cabinet mirror lamp crate "
        "sideboard bookcase cot chest rack frame screen"
    ),
    "trail alpine river summit desert winter coastal forest ultralight touring": (
        "tent boots backpack stove compass lantern hammock rope flask map poles tarp kayak "
        "paddle helmet torch harness mat goggles cooler"
    ),
    "organic smoked roasted dried salted spiced wild pickled honeyed fresh": (
        "almonds tea coffee figs olives garlic peppers salmon cheese walnuts apricots beans "
        "tomatoes ginger lemons mushrooms cashews onions plums chillies"
    ),
}


def products(random):
    """A product's row is its department's, plus its kind's, plus its style's, plus noise."""

    def direction(length):
        # Real embeddings, too, vary most along a few directions.
        spread = 1 / np.arange(1, DIM + 1) ** 0.35
        return length * random.normal(0, spread) / np.linalg.norm(spread)

    rows = {}
    for styles, kinds in DEPARTMENTS.items():
        department = direction(0.8)
        of_style = {style: direction(0.6) for style in styles.split()}
        for kind in kinds.split():
            of_kind = direction(0.65)
            for style, vector in of_style.items():
                rows[f"{style} {kind}"] = department + of_kind + vector + direction(0.4)
    turn = np.linalg.qr(random.normal(size=(DIM, DIM)))[0]
    return {"keys": list(rows), "values": (np.array(list(rows.values())) @ turn).tolist()}


def stock(server):
    random = np.random.default_rng(3)
    adagrad = {"type": "adagrad", "learning_rate": 0.05}
    tables = {
        "products": {"dim": DIM, "key": "string", "optimizer": adagrad},
        "shoppers": {"dim": DIM, "key": "index", "rows": 120_000, "optimizer": adagrad},
        "sold_out": {"dim": 1, "key": "string", "placement": "host"},
    }
    for engine in ("shop-v1", "shop-v2"):
        server.call("PUT", f"/v1/engines/{engine}", {"tables": tables})
        rows = products(random)
        sold_out = {"keys": rows["keys"][::40], "values": [[0]] * 25}
        upsert = {"products": rows, "sold_out": sold_out}
        server.call("POST", f"/v1/engines/{engine}/update", {"upsert": upsert})
    server.call("PUT", "/v1/aliases/live", {"engine": "shop-v2"})


def main():
    # The node's ID shows the port that was asked for, so that is not left at 0.
    with socket.create_server(("127.0.0.1", 0)) as free:
        flags = "--memory-limit", "256MiB", "--port", free.getsockname()[1]
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder, "data"), *flags, devices=2, command=SERVE) as shop,
        chromium() as browser,
    ):
        stock(shop)
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.goto(f"{shop.url}/console#engine=live&table=products&key=copper+kettle")
        expect(page.locator("circle.chosen")).to_be_visible(timeout=60_000)
        expect(page.locator("[aria-busy]")).to_have_count(0, timeout=60_000)
        page.screenshot(path=ROOT / "docs" / "console.png", full_page=True)


if __name__ == "__main__":
    main()
