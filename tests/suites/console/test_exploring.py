"""From a table to a key, its neighbours, and theirs."""

import json
import math

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.suites.console.console import create

VECTORS = np.random.default_rng(1).normal(size=(200, 12)).astype(np.float32)
VECTORS *= np.linspace(3, 1, 12, dtype=np.float32)
WORDS = [f"word{number}" for number in range(len(VECTORS))]
NORMS = np.linalg.norm(VECTORS, axis=1)


def nearest(word, metric="cosine"):
    rows = VECTORS / NORMS[:, None] if metric == "cosine" else VECTORS
    order = np.argsort(-rows @ rows[WORDS.index(word)])
    return [WORDS[at] for at in order if WORDS[at] != word][:10]


@pytest.fixture(scope="module", autouse=True)
def words(server):
    lines = (" ".join([word, *map(str, row)]) for word, row in zip(WORDS, VECTORS, strict=True))
    path = "/v1/engines/words/tables/t/import?format=word2vec&placement=device"
    server.call("POST", path, content="\n".join(lines) + "\n")


def test_a_typed_word_shows_its_row_its_neighbours_and_where_they_lie(console, server):
    console.open(server, "words")
    expect(console["#key"]).to_be_focused()
    console.page.keyboard.type("word7\n")
    console.wait_for("word7")
    expect(console.neighbours).to_have_text(nearest("word7"))
    assert set(console.dots(".near")) == set(nearest("word7"))
    assert set(console.dots()) == set(WORDS)
    assert (np.float32(json.loads(console["#row pre"].text_content())) == VECTORS[7]).all()
    norms = console["#stats tbody td:nth-of-type(1)"].all_inner_texts()
    assert [float(norms[0]), float(norms[-1])] == pytest.approx([NORMS.min(), NORMS.max()], 1e-3)
    expect(console["#stats"]).to_contain_text("From all 200 rows")

    console.page.get_by_label("Dot", exact=True).check()
    assert nearest("word7", "dot") != nearest("word7")
    expect(console.neighbours).to_have_text(nearest("word7", "dot"))
    console.page.get_by_label("Neighbours only").check()
    expect(console["circle[data-key]"]).to_have_count(11)


@pytest.mark.parametrize("metric", ["cosine", "dot"])
def test_the_picture_is_numpys_projection_at_one_scale(console, server, metric):
    console.open(server, "words", key="word0", metric=metric)
    console.wait_for("word0")
    dots = console.dots()
    drawn = np.array([dots[word] for word in WORDS])
    drawn -= drawn.mean(axis=0)
    rows = VECTORS / NORMS[:, None] if metric == "cosine" else VECTORS
    left, singular, _ = np.linalg.svd(rows - rows.mean(axis=0, dtype=float), full_matrices=False)
    expected = left[:, :2] * singular[:2]
    expected *= np.sign((expected * drawn).sum(axis=0))
    expected *= np.linalg.norm(drawn) / np.linalg.norm(expected)
    np.testing.assert_allclose(drawn, expected, atol=0.01)
    share = (singular[:2] ** 2).sum() / (singular**2).sum()
    expect(console["figcaption"]).to_contain_text(f"{share:.0%} of their variance")


def test_links_dots_back_forward_and_reload(console, server):
    first, second = "word1", nearest("word1")[0]
    console.open(server, "words", key=first)
    console.wait_for(first)
    console["#neighbours a"].first.press("Enter")
    console.wait_for(second)
    expect(console["#neighbours-title"]).to_be_focused()
    expect(console["#spoken"]).to_have_text(f"{second}: 10 neighbours")

    dots = console.dots()
    third = max(dots, key=lambda word: math.dist(dots[word], dots[second]))  # Under no label.
    x, y = dots[third]
    console[".plot svg"].hover(position={"x": x, "y": y})
    expect(console[".pointed text"]).to_have_text(third)
    console[".plot svg"].click(position={"x": x, "y": y})
    console.wait_for(third)
    assert sum("/keys?" in request.url for request in console.requests) == 1

    page = console.page
    for step, word in (page.go_back, second), (page.go_back, first), (page.go_forward, second):
        step()
        console.wait_for(word)
        expect(console["#key"]).to_have_value(word)
    page.reload()
    expect(console.neighbours).to_have_text(nearest(second))


def test_a_late_reply_does_not_replace_a_newer_one(console, server):
    held = []
    console.page.route("**/search", lambda route: held.append(route), times=1)
    with console.page.expect_request("**/search"):
        console.open(server, "words", key="word2")
    expect(console["#neighbours"]).to_have_text("Searching every row…")
    with console.page.expect_event("requestfailed", lambda sent: sent.url.endswith("/search")):
        console.look_up("word3")
    console.wait_for("word3")
    held[0].continue_()
    expect(console.neighbours).to_have_text(nearest("word3"))


def test_a_missing_key_is_not_shown_as_its_initial_row(console, server):
    create(server, "trained", {"a": [1, 2]}, optimizer={"type": "sgd", "learning_rate": 1})
    console.open(server, "trained", key="A")
    expect(console["#neighbours"]).to_contain_text("This key has no row")
    expect(console["#row"]).to_have_text("This key has no row.")
    expect(console["circle[data-key]"]).to_have_class(["sampled"])
    console[".suggestions a"].click()
    expect(console["#neighbours"]).to_contain_text("only row")


def test_the_node_and_the_catalog(console, server):
    tables = {f"part{number}": {"dim": 1, "placement": "host"} for number in range(320)}
    server.call("PUT", "/v1/engines/zoo", {"tables": tables})
    create(server, "constructor", {"a": [1]})
    request = {"tables": {"valueOf": {"source": "a.txt", "format": "word2vec"}}, "label": "<b>9am"}
    files = [("request", (None, json.dumps(request))), ("a.txt", ("a.txt", "a 1 2\nb 2 1\n"))]
    server.call("POST", "/v1/engines/constructor/import", files=files)
    server.call("PUT", "/v1/aliases/toString", {"engine": "constructor"})

    console.open(server, "toString", "valueOf")
    expect(console["h1"]).to_have_text("constructor / valueOf")
    expect(console["#state"]).to_have_text("ready")
    meters = console["meter"].evaluate_all("all => all.map(meter => [meter.value, meter.max])")
    node = server.call("GET", "/v1/node")
    host = [node["host_memory_used_bytes"], node["host_memory_limit_bytes"]]
    chips = [[chip["memory_used_bytes"], chip["memory_limit_bytes"]] for chip in node["devices"]]
    assert meters == [host, *chips]
    assert host[0] > 0

    expect(console["#engines"]).to_contain_text("more. Filter by name")
    console["#filter"].fill("tostr")
    expect(console["#engines h2"]).to_have_text(["constructor alias toString"])
    expect(console["#engines p"]).to_have_text(["Label <b>9am"])
    console["#filter"].fill("part319")
    console["#engines a"].click()
    expect(console["#no-rows"]).to_contain_text("tpu-embed import FILE zoo/part319")
    console.open(server, "constructor", "hasOwnProperty")
    expect(console["#no-table"]).to_contain_text("There is no table constructor/hasOwnProperty")


def test_a_phone_folds_the_catalog(console, server):
    create(server, "phone", {"a": [1]})
    console.page.set_viewport_size({"width": 360, "height": 700})
    console.open(server, "phone", key="a")
    console.wait_for("a")
    expect(console["#engines"]).to_be_hidden()
    console["#catalog summary"].click()
    console["#engines a[href*='engine=words']"].click()
    expect(console["h1"]).to_have_text("words / t")
    expect(console["#engines"]).to_be_hidden()
