"""Serves a small lookup of host tables in one kernel call, from its body to its reply.

A caller's lookups mostly differ in their arrays alone. So once one has been decoded and checked,
the rest of its bytes become a *template*, with a hole for each array and its features resolved to
their tables. A body that has the same bytes around well-formed arrays needs no more checking than
those arrays do. The kernel explains no fault, and leaves whatever it declines to the decoder.
"""
