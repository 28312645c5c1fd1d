"""The one way in which an import's bulk reaches the scratch folder."""

import io
from pathlib import Path


class ScratchFile(io.BufferedRandom):
    """A new file: an upload, a bucket's object, an inflated part, or a reader's own."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path, "x+"))
