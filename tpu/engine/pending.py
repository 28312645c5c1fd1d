"""What the writes that share a commit will leave, for the next one to plan on."""

from dataclasses import dataclass
from typing import TypeAlias

from tpu.engine.keys import Keys
from tpu.engine.table import Table


class MustWait(Exception):
    """This write depends on rows that are not applied yet."""


@dataclass(slots=True)
class PendingWrites:
    """A table's, as they will leave it."""

    keys: Keys
    """Written or deleted. No two writes share one."""
    steps: int
    time: int
    rows: int
    new_text_bytes: int

    def check_independent(self, table: Table, distinct: Keys) -> None:
        """Every other key's row and slot stay as they are, unless the table evicts."""
        both = Keys.join([self.keys, distinct])
        if table.spec.max_rows is not None or len(both.group()[1]) < len(both):
            raise MustWait


Pending: TypeAlias = dict[Table, PendingWrites]
