"""Progress on stderr: one redrawn line on a terminal, and periodic plain lines in a log file."""

import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tqdm import tqdm

TERMINAL_PERIOD_SECONDS = 0.25
LOG_PERIOD_SECONDS = 5.0
_CLEAR_LINE = "\r\x1b[K"


@dataclass(eq=False)
class Progress:
    """The state of one job. A background thread displays it, so an update costs one assignment.

    Attributes:
        description: Names the job.
        total: Units of work in the job, or None if unknown.
        unit: The unit's name, in the singular.
        count: Units completed.
        initial_count: Units that an earlier process completed. They do not enter the rate.
        detail: Text displayed after the rate.
    """

    description: str
    total: int | None = None
    unit: str = "batch"
    count: int = 0
    initial_count: int = 0
    detail: str = ""
    start_time: float = field(default_factory=time.monotonic)


_active_jobs: list[Progress] = []


@contextmanager
def display_progress(progress: Progress) -> Iterator[Progress]:
    """Display `progress` during the block. A nested job is displayed after the descriptions of the enclosing ones."""
    finished = threading.Event()
    thread = threading.Thread(target=_write_periodically, args=(finished,), daemon=True)
    is_outermost = not _active_jobs
    _active_jobs.append(progress)
    if is_outermost:
        thread.start()
    try:
        yield progress
    finally:
        _active_jobs.remove(progress)
        if is_outermost:
            finished.set()
            thread.join()


def _write_periodically(finished: threading.Event) -> None:
    stream = sys.stderr
    if not stream.isatty():
        while not finished.wait(LOG_PERIOD_SECONDS):
            if line := _format_jobs(list(_active_jobs), width=None):
                stream.write(line + "\n")
                stream.flush()
        return
    is_drawn = False
    while not finished.wait(TERMINAL_PERIOD_SECONDS):
        width = shutil.get_terminal_size().columns - 1
        stream.write(_CLEAR_LINE + _format_jobs(list(_active_jobs), width)[:width])
        stream.flush()
        is_drawn = True
    if is_drawn:
        stream.write(_CLEAR_LINE)
        stream.flush()


def _format_jobs(jobs: list[Progress], width: int | None) -> str:
    """Return the innermost job's meter, with a bar if `width` (in characters) is given."""
    if not jobs:
        return ""
    job = jobs[-1]
    description = " > ".join(enclosing.description for enclosing in jobs)
    elapsed_seconds = time.monotonic() - job.start_time
    if not job.total:
        return f"{description} [{tqdm.format_interval(elapsed_seconds)}]"
    return tqdm.format_meter(
        min(job.count, job.total),
        job.total,
        elapsed_seconds,
        ncols=width or 0,  # 0 leaves out the bar
        prefix=description,
        unit=job.unit,
        postfix=job.detail,
        initial=job.initial_count,
    )
