"""HTTP. A request goes down this list, and so do the imports.

connections/    sockets, and the shortcut for small reads
gateway.py      ids, errors, metrics and logs, in front of FastAPI (application.py)
routes/         one module for each group, described by schemas.py and openapi.py
writes/         large bodies on their way to the writer
downloads.py    large replies, written aside and then streamed
call.py         what a route is given: its scope check (auth.py), context.py and exchange.py
reads/          where a read runs
bodies/         decoding, checking and encoding
flow/           bounds on connections, requests and unsent bytes
errors.py       errors to statuses
"""
