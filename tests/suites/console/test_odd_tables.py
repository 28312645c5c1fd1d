"""Keys and rows that a page could get wrong."""

import numpy as np
import pytest
from playwright.sync_api import Error, expect

from tests.suites.console.console import Console, create

HTML = '<img src=x onerror="document.title=1">'
# Each key, and how it reads.
TEXTS = {
    HTML: HTML,
    "</text><script>alert(1)</script>": "</text><script>alert(1)</script>",
    "__proto__": "__proto__",
    "a+b c&key=%20#": "a+b c&key=%20#",
    "שלום 😀": "שלום 😀",
    "": '""',
    " padded ": '" padded "',
    "two\nlines\u202e": r'"two\nlines\u202e"',
    "W" * 1024: "W" * 1024,
}


def test_keys_stay_text_and_each_can_be_followed(console, server):
    # Each is less like the others than the one before, so the order of neighbours is known.
    rows = np.hstack([np.ones((len(TEXTS), 1)), np.diag(np.arange(1, len(TEXTS) + 1))])
    create(server, "texts", dict(zip(TEXTS, rows, strict=True)))
    console.open(server, "texts")
    console.look_up(HTML)
    console.wait_for(HTML)
    for at, key in enumerate(list(TEXTS)[1:]):
        console["#neighbours a"].nth(at).click()
        console.wait_for(key)
        assert console["#row .key"].text_content() == TEXTS[key]
        assert console.neighbours.first.text_content() == HTML
        assert set(console.dots()) == set(TEXTS)
        expect(console["main img, main script"]).to_have_count(0)
    console.look_up("")
    console.wait_for("")


def test_the_browser_enforces_the_policy_and_this_suite_would_notice(browser, server):
    with browser.new_page() as page:
        console = Console(page)
        console.open(server, "absent")
        with pytest.raises(Error, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<b>'")
        with page.expect_console_message(lambda message: "inline style" in message.text):
            page.evaluate("document.body.setAttribute('style', 'color: red')")
        assert any("Content Security Policy" in line for line in console.complaints())


@pytest.mark.parametrize("width", [320, 801, 1280])
def test_long_names_and_keys_never_scroll_sideways(console, server, width):
    engine, key = "W" * 128, "W" * 1024
    create(server, engine, {key: [3e38, 1], key[1:]: [1, -3e38], "x": [1, 1]})
    console.page.set_viewport_size({"width": width, "height": 700})
    console.open(server, engine, key=key)
    console.wait_for(key)
    console["#row summary"].click()
    assert not console.scrolls_sideways()


@pytest.mark.parametrize(
    ("kind", "keys"),
    [("int64", [2**53 + 1, -(2**63), 2**53]), ("uint64", [2**64 - 1, 2**64 - 2, 0])],
)
def test_64_bit_keys_keep_every_digit(console, server, kind, keys):
    create(server, kind, dict(zip(keys, [[1, 0], [1, 1], [0, 1]], strict=True)), kind)
    first, second, third = map(str, keys)
    console.open(server, kind)
    console.look_up(f" 00{first} ")
    console.wait_for(first)
    expect(console.neighbours).to_have_text([second, third])
    expect(console[".plot text"]).to_have_text([first, second, third])
    console.neighbours.first.click()
    console.wait_for(second)
    expect(console["#row pre"]).to_have_text("[1, 1]")


def test_an_index_table_explains_a_key_that_is_not_its_own(console, server):
    console.foresee(422)
    spec = {"dim": 2, "key": "index", "rows": 4, "placement": "host"}
    server.call("PUT", "/v1/engines/indexed", {"tables": {"t": spec}})
    console.open(server, "indexed", key="4")
    expect(console["#neighbours"]).to_contain_text("Use keys 0 to 3")
    console.look_up("king")
    expect(console["#neighbours"]).to_contain_text("king")
    expect(console["#row"]).to_have_text("This key has no row.")
    console.look_up("0")
    console.wait_for("0")
    expect(console["#neighbours"]).to_contain_text("this order means nothing")
    expect(console["#stats"]).to_contain_text("Zero rows: 4 (100%)")
    expect(console["figcaption"]).to_contain_text("lie on one point")


def test_the_widest_rows_are_sampled_by_their_bytes(console, server):
    spec = {"dim": 16_384, "key": "index", "rows": 100, "placement": "host"}
    spec["initializer"] = {"type": "uniform"}
    server.call("PUT", "/v1/engines/wide", {"tables": {"t": spec}})
    console.open(server, "wide", key="5")
    console.wait_for("5")
    expect(console["figcaption"]).to_contain_text("Sample of 32 rows")
    expect(console["#row summary"]).to_have_text("16,384 values")


def test_one_huge_dimension(console, server):
    console.foresee(422)
    create(server, "huge", {"a": [3e38], "b": [-3e38], "c": [1e-30]})
    console.open(server, "huge", key="a")
    console.wait_for("a")
    expect(console.neighbours).to_have_text(["c", "b"])
    assert len({y for _, y in console.dots().values()}) == 1
    console.page.get_by_label("Dot", exact=True).check()
    expect(console["#neighbours [role=alert]"]).to_contain_text("float32")
    expect(console["#row"]).to_contain_text("3.00e+38")


def test_a_share_is_not_rounded_to_none_or_all(console, server):
    rows = {key: [float(key == 0)] for key in range(1000)}
    create(server, "shares", rows, "int64", admit_probability=0.0001)
    console.open(server, "shares")
    expect(console["#stats"]).to_contain_text("Zero rows: 999 (99.9%)")
    expect(console["#facts"]).to_contain_text("Admits0.01%")


def test_a_key_of_two_lines_can_be_looked_up_again(console, server):
    create(server, "lines", {"a\nb": [1, 2], "ab": [2, 1]})
    console.open(server, "lines", key="a\nb")
    console.wait_for("a\nb")
    with console.page.expect_request("**/search") as searching:
        console.press("Look up")
    assert searching.value.post_data_json["query"]["keys"] == ["a\nb"]
    console.look_up("ab")
    console.wait_for("ab")
