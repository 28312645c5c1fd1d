"""The files that describe the server say what the code does."""

import dataclasses
import json
import re

from app.settings import Settings
from tests.operations.support import create, samples
from tests.support.server import ROOT


def test_openapi_json_is_what_the_server_serves(server):
    committed = json.loads((ROOT / "docs/openapi.json").read_text())
    assert committed == server.call("GET", "/openapi.json"), "run `make openapi`"


def test_every_reference_in_it_resolves():
    text = (ROOT / "docs/openapi.json").read_text()
    referenced = set(re.findall(r'"#/components/schemas/([^"]+)"', text))
    assert referenced <= json.loads(text)["components"]["schemas"].keys()


def test_the_docs_list_every_flag():
    page = (ROOT / "docs" / "operations.md").read_text()
    listed = {flag for row in re.findall(r"^\| `--.*?\|", page, re.M) for flag in row.split("`")}
    flags = {f"--{field.name.replace('_', '-')}" for field in dataclasses.fields(Settings)}
    assert {flag for flag in listed if flag.startswith("--")} == flags


def test_the_docs_list_every_metric(server):
    create(server, "documented")
    exported = {re.sub("_(bucket|sum|count)$", "", sample.name) for sample in samples(server)}
    listed = re.findall(r"`(embed_\w+)`", (ROOT / "docs" / "operations.md").read_text())
    assert set(listed) == {name for name in exported if name.startswith("embed_")}
