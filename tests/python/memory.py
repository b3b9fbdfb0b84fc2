"""Tensor memory on the CPU, as the allocator reports it. The tests and the benchmarks share it."""

import itertools

import torch


def history(work):
    """The bytes that the call holds, after each change. Its result lives to the end."""
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        _result = work()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return list(itertools.accumulate((event.nbytes() for event in events), initial=0))
