"""What tests/formats/fuzz.py has found."""

import io

import pyarrow as pa
import pyarrow.parquet as pq


def test_damaged_parquet_statistics_do_not_abort_the_process(files):
    file = io.BytesIO()
    pq.write_table(pa.table({"key": [1, 2], "v": [[1.0, 2.0], [3.0, 4.0]]}), file)
    saved = file.getvalue()
    # Makes the list's elements required, which its histogram of definition levels contradicts.
    optional, required = b"\x25\x02\x18\x07element", b"\x25\x00\x18\x07element"
    assert optional in saved
    refusal = files.refusal("parquet", saved.replace(optional, required))
    assert refusal.startswith("invalid_file") and "histogram" in refusal
