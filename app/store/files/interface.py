"""The snapshot store: folders of files that are written once."""

from abc import ABC, abstractmethod


class Files(ABC):
    """Names are `folder/file`, or `file`. A passing fault is `Unavailable` or `NoRoom`."""

    @abstractmethod
    def location(self, name: str = "") -> str:
        """Where a person would look for it."""

    @abstractmethod
    def write(self, name: str, data: bytes | memoryview) -> None:
        """When this returns the file is durable. It never appears in part."""

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Raises `Missing` if the file is not there, or `Damaged` if it cannot be read."""

    @abstractmethod
    def names(self) -> list[str]:
        """The files and folders at the top."""

    @abstractmethod
    def delete(self, folder: str) -> None: ...

    @abstractmethod
    def delete_file(self, name: str) -> None: ...
