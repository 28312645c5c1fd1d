"""Durability. `store.py` joins the parts, each of which imports only those below it.

tools/       what an operator runs on a stopped server
snapshots/   taking them, and collecting what they replace
writing/     the writer: plan, commit, apply
recovery/    from stored bytes to tables, after a restart and behind other replicas
encoding/    the stored bytes of changes, rows and manifests
journal/     the SQL tables
database/    SQLite or PostgreSQL
files/       a folder or a bucket
"""
