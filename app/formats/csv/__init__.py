"""CSV with commas, tabs or semicolons: a key, and a number a column or a vector in one cell.

`records` cuts the text into cells. From the first records, `layout` finds the separator and the
header, and `columns` the keys and the numbers. `rows` then reads and checks every record.
"""

from collections.abc import Iterator
from pathlib import Path

from app.formats.common.interface import ReadOptions
from app.formats.common.part import Batch, Part, check_dim, empty_part
from app.formats.csv.layout import find_layout
from app.formats.csv.records import read_records
from app.formats.csv.rows import RowReader
from app.formats.csv.totals import Totals

CHOICES = ("key_column", "value_column")
IS_TEXT = True


def open_part(path: Path, options: ReadOptions) -> Part:
    warnings: list[str] = []
    if (layout := find_layout(path, options, warnings)) is None:
        return empty_part()
    check_dim(layout.dim)

    def batches() -> Iterator[Batch]:
        totals = Totals(warnings if options.keeps_totals else None)
        reader = RowReader(layout, totals, warnings)
        for block in read_records(path, options.encoding, layout.separator):
            if records := block.only(block.lines >= layout.first_line):
                yield reader.batch(records)
        totals.finish()

    is_bare = layout.key_column is None
    return Part(
        dim=layout.dim,
        key="index" if is_bare else None,
        batches=batches,
        value_names=[layout.header[at] for at in layout.value_columns] if layout.header else [],
        warnings=warnings,
    )
