"""Process-wide settings of the trainer and its training process."""

import gc
import os


def tune_process() -> None:
    """Call this before torch is imported."""
    # Threads that spin while they wait make training several times slower beside a busy server.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    # Huge pages make a step, which reads rows all over large tables, up to a third shorter.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    gc.set_threshold(200_000)  # reading makes millions of tuples and no cycles
