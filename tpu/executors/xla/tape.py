"""Lays reads out on tapes, in the form that `programs.reads` describes, and finds their replies."""

from typing import NamedTuple

import numpy as np

from tpu.arrays import Int32s, Slots
from tpu.executors.xla.buffer import XlaBuffer
from tpu.executors.xla.chunks import CHUNK, Chunks
from tpu.executors.xla.padding import bucket_for
from tpu.executors.xla.programs.reads import HEADER_WORDS, Header
from tpu.executors.xla.tuning import Tuning


class Piece(NamedTuple):
    buffer: XlaBuffer
    pooled: bool
    bucket: int


class Span(NamedTuple):
    """Where in which trip's reply some rows of a read will be."""

    trip: int
    reply_at: int
    first_row: int
    rows: int


class Trip:
    """One transfer to the chips, the pieces in it, and one transfer back."""

    def __init__(self) -> None:
        self.pieces: list[Piece] = []
        self.tape_words = 0
        self.reply_words = 0
        self._sections: list[Int32s] = []

    def append(self, piece: Piece, body: list[Int32s], reply_words: int, *, weighted: bool) -> None:
        self.tape_words += HEADER_WORDS + sum(section.size for section in body)
        header = Header(len(body[0]), self.reply_words, self.tape_words, weighted)
        self._sections += [np.array(header, np.int32), *(section.ravel() for section in body)]
        self.reply_words += reply_words
        self.pieces.append(piece)

    def tape(self, words: int) -> Int32s:
        """What follows the last piece is never used, so it is left as it comes."""
        tape = np.empty(words, np.int32)
        np.concatenate(self._sections, out=tape[: self.tape_words])
        return tape


class Itinerary:
    """As few trips as the workspace allows: one, unless the batch is larger than it."""

    def __init__(self, tuning: Tuning) -> None:
        self.trips = [Trip()]
        self._tuning = tuning

    def add_gather(self, buffer: XlaBuffer, slots: Slots) -> list[Span]:
        width = buffer.layout.row_words
        buckets = list(buffer.storage.programs.gathers)
        spans, done = [], 0
        while done < len(slots):
            bucket = bucket_for(len(slots) - done, buckets)
            room = min(self._make_room(bucket, 1, width))
            body = slots[done : done + room // bucket * bucket]
            trip = self.trips[-1]
            spans.append(Span(len(self.trips) - 1, trip.reply_words, done, len(body)))
            trip.append(Piece(buffer, False, bucket), [body], len(body) * width, weighted=False)
            done += len(body)
        return spans

    def add_pool(self, buffer: XlaBuffer, chunks: Chunks) -> list[Span]:
        """A bag that is cut between two trips is in both spans, to be added up."""
        width = buffer.layout.columns
        buckets = list(buffer.storage.programs.pools)
        sections = [section for section in chunks if section is not None]
        weighted = chunks.weight_bits is not None
        chunk_words = 1 + CHUNK * (len(sections) - 1)
        spans, done = [], 0
        while done < len(chunks.bags):
            bucket = bucket_for(len(chunks.bags) - done, buckets)
            chunk_room, bag_room = self._make_room(bucket, chunk_words, width)
            first_bag = int(chunks.bags[done])
            # A turn writes a whole bucket of bags, so it must start that far from the end.
            last_start = np.int32(first_bag + bag_room - bucket)
            may_start = int(chunks.bags.searchsorted(last_start, "right")) - done
            turns = min(chunk_room // bucket, (may_start - 1) // bucket + 1)
            body = [section[done : done + turns * bucket] for section in sections]
            bags = int(body[0][-1]) - first_bag + 1
            trip = self.trips[-1]
            spans.append(Span(len(self.trips) - 1, trip.reply_words, first_bag, bags))
            trip.append(Piece(buffer, True, bucket), body, bags * width, weighted=weighted)
            done += len(body[0])
        return spans

    def _make_room(self, bucket: int, item_words: int, row_words: int) -> tuple[int, int]:
        """The items and rows that still fit, on a new trip if this one cannot take a turn."""
        trip = self.trips[-1]
        items = (self._tuning.tape_sizes[-1] - trip.tape_words - HEADER_WORDS) // item_words
        rows = (self._tuning.reply_sizes[-1] - trip.reply_words) // row_words
        if min(items, rows) >= bucket:
            return items, rows
        if not trip.pieces:
            raise ValueError(f"The tuning's workspace is too small for its bucket of {bucket}.")
        self.trips.append(Trip())
        return self._make_room(bucket, item_words, row_words)
