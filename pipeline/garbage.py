"""Python's garbage collector, in the processes that are vfib's own."""

import atexit
import gc

_YOUNG_SEARCHES_FOR_A_FULL_ONE = 1000


def skip_full_searches() -> None:
    """Python would search all that torch has imported several times, and again as it ends. That takes two seconds.

    Young objects are searched as often as ever, so a short-lived cycle that holds a tensor is freed as soon.
    """
    gc.set_threshold(*gc.get_threshold()[:2], _YOUNG_SEARCHES_FOR_A_FULL_ONE)
    atexit.register(gc.freeze)
