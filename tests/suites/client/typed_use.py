"""What a caller's type checker sees. `mypy --strict` reads this; nothing runs it."""

from typing import assert_type

import numpy as np
from numpy.typing import NDArray
from tpu_embedding_client import AsyncClient, Client, Engine, Feature, Imported, TableKeys, Updated
from tpu_embedding_client.training import ServerTables


def blocking(client: Client) -> None:
    assert_type(client.lookup("e", "t", np.arange(3)), NDArray[np.float32])
    assert_type(client.create_engine("e", {"t": {"dim": 2, "key": "string"}}), Engine)
    assert_type(client.wait(client.start_import("e", "t", "a.npy", mode="upsert")), Imported)
    client.update("e", gradients={"t": (Feature(bags=[[1], []]), np.ones((2, 2)))})
    client.lookup("e", "t", assert_type(client.keys("e", "t", sample=9), TableKeys).keys)
    client.lookup("e", "t", [1.5])  # type: ignore[list-item]
    client.import_table("e", "t", "a.npy", mode="append")  # type: ignore[arg-type]


def training(tables: ServerTables) -> None:
    pulled = tables.prefetch({"t": ["a"]}).result()
    assert_type(pulled.values["t"], NDArray[np.float32])
    assert_type(tables.push(pulled, pulled.values), Updated | None)


async def awaiting(client: AsyncClient) -> None:
    assert_type(await client.lookup("e", "t", ["a"]), NDArray[np.float32])
    assert_type(await client.wait(await client.start_restore("n", engine="e", version=1)), Engine)
    client.node()  # type: ignore[unused-coroutine]
