"""Durability. `store.py` joins the parts. Each line here imports only from the lines below it.

tools/        what an operator runs on a stopped server
restore, pins two kinds of long work: an engine from the past, and a snapshot on request
store         the parts, and their threads
snapshots/    taking them, and collecting what they replace
attempts      long work under an idempotency key
operations    long work's threads, and its record for callers who poll
writing/      the writer: plan, commit, apply
recovery/     from stored bytes to tables, after a restart and behind other replicas
room          who may use the disk's free space
encoding/     the stored bytes of changes, rows and manifests
journal/      the SQL tables
database/     SQLite or PostgreSQL
files/        a folder or a bucket
"""
