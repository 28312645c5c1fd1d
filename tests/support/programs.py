"""Servers and nodes that share compiled programs start their device tables several times faster."""

from pathlib import Path

SHARED_PROGRAMS = Path(__file__).parents[2] / "build" / "compiled"
