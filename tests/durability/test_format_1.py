"""Every release must open the folder that the first one wrote. Never edit that folder."""

import json
import shutil
import time

import numpy as np

from tests.durability.format_1.make import HERE, TRAINED, train
from tests.durability.helpers import (
    everything,
    floats,
    redate_replies_in,
    restart,
    restore,
    snapshot_versions,
)
from tests.support.server import Server


def with_defaults(fields):
    """A stored spec may lack a field, which then has its default."""
    return {"admit_probability": 1} | fields if "when_full" in fields else fields


EXPECTED = json.loads((HERE / "expected.json").read_text(), object_hook=with_defaults)


def as_json(contents):
    return json.loads(json.dumps(contents))


def test_a_folder_of_format_1_opens_with_its_bits_and_trains_on(tmp_path):
    data = shutil.copytree(HERE / "data", tmp_path / "data")
    redate_replies_in(data, lambda _: time.time())
    with Server(data) as server:
        assert train(server, 3, key="remembered") == EXPECTED["reply"]
        assert as_json(everything(server)) == EXPECTED["stored"]
        assert snapshot_versions(server, pinned=True) == [EXPECTED["pinned"]]
        assert "damaged" not in server.log

        train(server, 4)
        tables = as_json(everything(server, times=False))["engines"]["recs"]["tables"]
        for name, expected in EXPECTED["trained"]["engines"]["recs"]["tables"].items():
            if name not in TRAINED:
                assert tables[name] == expected
                continue
            assert tables[name]["steps"] == expected["steps"] == 4
            assert tables[name]["rows"].keys() == expected["rows"].keys()
            for key, row in expected["rows"].items():
                for tensor, digits in row.items():
                    # A new step may round otherwise on other hardware.
                    found = floats(tables[name]["rows"][key][tensor])
                    np.testing.assert_allclose(found, floats(digits), rtol=1e-5, atol=1e-6)

        assert "dropped" in restore(server, "then", "recs", EXPECTED["pinned"])["tables"]
        trained = everything(server)
        assert everything(restart(server)) == trained
