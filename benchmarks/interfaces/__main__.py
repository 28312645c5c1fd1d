"""`python -m benchmarks.interfaces [PART...]`"""

import sys

from benchmarks.interfaces import calls, formats, starts

PARTS = {
    "encodings": calls.encodings,
    "clients": calls.clients,
    "search": calls.search,
    "formats": formats.main,
    "starts": starts.main,
}

for name in sys.argv[1:] or PARTS:
    PARTS[name]()
