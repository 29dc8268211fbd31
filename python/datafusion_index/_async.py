"""Awaiting a blocking call. The GIL is free while a statement runs, so a thread leaves the event loop free too."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from . import _native

T = TypeVar("T")

#: The loop's own executor has a few threads for each core, and lookups would queue behind as many slow queries.
MAX_THREADS = 64


@cache
def _executor(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(MAX_THREADS, "datafusion-index-async")


async def in_thread(work: Callable[[], T]) -> T:
    """Run `work` on another thread. Cancelling the task cancels its statement."""
    import asyncio

    cancellation = _native.Cancellation()
    try:
        return await asyncio.get_running_loop().run_in_executor(_executor(os.getpid()), cancellation.run, work)
    except asyncio.CancelledError:
        cancellation.cancel()
        raise
