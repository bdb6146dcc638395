"""How every benchmark takes a time."""

import time


def timed(work, budget=4.0, clock=time.perf_counter):
    """Return the best time and the answer, of as many runs as the budget allows, up to 200."""
    times = []
    while not times or (sum(times) < budget and len(times) < 200):
        start = clock()
        answer = work()
        times.append(clock() - start)
    return min(times), answer


def once(work):
    return timed(work, budget=0)


def in_processor_time(work):
    return timed(work, clock=time.process_time)
