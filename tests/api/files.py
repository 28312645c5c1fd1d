"""Files to import, made by each format's own library."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

SPARK_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32())}
    | {"values": pa.list_(pa.float64())}
)


def npy(rows):
    file = io.BytesIO()
    np.save(file, np.asarray(rows, np.float32))
    return file.getvalue()


def parquet(**columns):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file)
    return file.getvalue()
