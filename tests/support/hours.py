"""A chain of labelled imports with every kind of change, and the rows that each must leave."""

import json

from tests.api.files import parquet

KEYS = range(200)


def send_hour(server, hour, placement="host", engine="e"):
    """Gives the reply, whatever its status. Hour 1 creates the engine."""
    upsert = {"format": "csv", "mode": "upsert", "placement": placement}
    tables = {
        "replaced": upsert | {"source": "row", "mode": "replace"},
        "sliding": upsert | {"source": "row", "delete_source": "old"},
        "words": upsert | {"source": "row", "key": "string"},
        "longer": upsert | {"source": "row", "key": "index"},
    }
    if hour > 1:
        tables["longer"]["delete_source"] = "old"
        tables["shrinking"] = {"delete_source": "old"}
    else:
        tables["shrinking"] = upsert | {"source": "all"}
    request = {
        "tables": tables,
        "label": str(hour),
        "if_label": str(hour - 1) if hour > 1 else None,
    }
    files = {
        "request": json.dumps(request),
        "row": f"key,x\n{hour},{hour}\n",
        "old": parquet(key=[max(0, hour - 2)]),
    } | ({"all": "key,x\n" + "".join(f"{key},1\n" for key in KEYS)} if hour == 1 else {})
    return server.http.post(f"/v1/engines/{engine}/import", files=files)


def hour_held(server, engine="e", min_version=0):
    """The engine's label, once every table has been found to be as that hour left it."""

    def rows(table, keys):
        body = {"features": {table: {"keys": list(keys)}}, "min_version": min_version}
        found = server.call("POST", f"/v1/engines/{engine}/lookup", body)["features"][table]
        return {
            int(key): value for key, (value,) in zip(keys, found["values"], strict=True) if value
        }

    replaced = rows("replaced", KEYS)
    described = server.call("GET", f"/v1/engines/{engine}")
    hour = int(described["label"])
    last_two = {key: key for key in (hour - 1, hour) if key}
    assert replaced == {hour: hour}
    assert rows("sliding", KEYS) == rows("longer", range(hour + 1)) == last_two
    assert described["tables"]["longer"]["rows"] == hour + 1
    assert rows("words", list(map(str, KEYS))) == {key: key for key in range(1, hour + 1)}
    assert rows("shrinking", KEYS) == dict.fromkeys(KEYS[hour - 1 :], 1)
    return hour
