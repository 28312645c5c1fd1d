"""Which of a folder's names are parts, in what order, and whether their writer has finished."""

import re
from collections import defaultdict
from collections.abc import Collection

from tpu.errors import Invalid, quoted

# Hadoop's committer, that of S3A, Spark's dynamic overwrite, and `hadoop fs -put`.
_is_unfinished = re.compile(r"_temporary|__magic.*|\.spark-staging-.*|.*\._COPYING_").fullmatch
# Delta Lake and Hudi keep replaced and deleted rows in parts that only these logs tell apart.
_TABLE_LOGS = {"_delta_log", ".hoodie"}
_NUMBERED = re.compile(r"(.*?)(?<![0-9])([0-9]+)-of-([0-9]+)")


def part_names(source: str, names: Collection[str]) -> list[str]:
    """`names` are those of the files and folders in `source`."""
    if unfinished := sorted(filter(_is_unfinished, names)):
        raise _half_written(source, f"still holds {quoted(unfinished[0])}")
    if logs := _TABLE_LOGS.intersection(names):
        message = (
            f"{quoted(source)} holds {quoted(min(logs))}, so its parts may have rows that were "
            "replaced or deleted since. Write the table's current rows to a plain folder."
        )
        raise Invalid("invalid_source", message, "source")
    # Spark and Hadoop leave `_SUCCESS` and `.crc` files beside the parts.
    return sorted((name for name in names if not name.startswith(("_", "."))), key=_naturally)


def check_counted(source: str, parts: Collection[str]) -> None:
    """Beam, TensorFlow and Hugging Face put the count in each name: `rows-00002-of-00016`."""
    numbers: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
    for found in filter(None, map(_NUMBERED.match, parts)):
        numbers[found[1], int(found[3])].add(int(found[2]))
    for (_, count), present in numbers.items():
        if len(present) < count:
            fault = f"holds {len(present):,} of the {count:,} parts that their names count"
            raise _half_written(source, fault, " If these are all that you want, rename them.")


def _naturally(name: str) -> tuple[list[str | int], str]:
    """`part-2` before `part-10`."""
    runs = re.split("([0-9]+)", name)
    return [int(run) if at % 2 else run for at, run in enumerate(runs)], name


def _half_written(source: str, fault: str, otherwise: str = "") -> Invalid:
    message = (
        f"{quoted(source)} {fault}, so the job that writes it is running or has failed. "
        f"Import it once a run has finished.{otherwise}"
    )
    return Invalid("invalid_source", message, "source")
