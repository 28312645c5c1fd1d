"""Prints each figure beside its peer and target, and times work."""

import statistics
import time


def row(work, ours, peer, unit, target="", *, beside="peer"):
    """The ratio is ours over the peer's, in whichever unit is given."""
    figures = f"{_number(ours)} {unit}, {beside} {_number(peer)}"
    print(f"{work:<52} {figures:<48} {ours / peer:6.2f}x  {target}", flush=True)


def beside_redis_and(baseline, work, figures, unit, target, gain=""):
    """`figures` are ours, Redis's and the baseline commit's."""
    ours, redis, before = figures
    row(work, ours, redis, unit, target, beside="Redis")
    row("  the same", ours, before, unit, gain, beside=baseline)


def figure(work, text, target=""):
    print(f"{work:<52} {text:<56}  {target}", flush=True)


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def median_seconds(work, seconds=1.0):
    """`work` is given the number of the call, so that it can vary its input."""
    work(0)
    times, end = [], time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < end:
        began = time.perf_counter()
        work(len(times) + 1)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def in_turns(*measures, rounds=5):
    """Each measure's median over alternating rounds, so that a noisy moment hits all alike."""
    results = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*results, strict=True)]
