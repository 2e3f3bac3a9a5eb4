"""A nudge to the memory allocator, for processes that decode photos or run a network."""

import numpy as np


def keep_freed_memory() -> None:
    """Freeing one large block makes glibc keep later ones for reuse.

    Otherwise each SIFT pyramid and feature map is mapped afresh, and page faults take about
    a third of the time.
    """
    np.empty(30 << 20, np.uint8)
