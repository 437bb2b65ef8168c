"""Which machine sizes can stand in for a pool's own. Each cloud's part is in `clouds/<cloud>/sizes.py`."""

import re
from abc import ABC, abstractmethod

from nodepools.spec.catalog import Machine
from nodepools.spec.resolved import Pool

_SMALLEST_GIB = 2
_SMALLEST_WINDOWS_GIB = 4  # Windows Server itself takes much of a smaller node, which no pod's request shows.


class SizeSeries(ABC):
    """The patterns match whole names, in lower case."""

    specialized: str
    """Sizes that are chosen for hardware which the catalog does not list, such as an accelerator."""
    discouraged: str = ""
    """Sizes to which no pool should move, such as retired ones."""

    @abstractmethod
    def series(self, size: str) -> str:
        """The same for sizes that differ only in how large they are."""

    def suits(self, pool: Pool, machine: Machine) -> bool:
        """Whether the pool's settings allow the size, in what the rules cannot judge."""
        return True

    def can_replace(self, pool: Pool, own: Machine, other: Machine) -> bool:
        """Whether `other` serves the same purpose as `own`, which is a size of the pool."""
        if (other.arch, other.gpu_vendor, bool(other.gpus)) != (own.arch, own.gpu_vendor, bool(own.gpus)):
            return False
        if (other.burstable and not own.burstable) or (own.local_nvme_gb and not other.local_nvme_gb):
            return False
        smallest = _SMALLEST_WINDOWS_GIB if pool.is_windows else _SMALLEST_GIB
        if (other.memory_gib or 0) < min(smallest, own.memory_gib or 0):
            return False
        mine, name = own.size.lower(), other.size.lower()
        special = own.gpus or re.fullmatch(self.specialized, mine) or re.fullmatch(self.specialized, name)
        if (special or re.fullmatch(self.discouraged, name)) and self.series(name) != self.series(mine):
            return False
        # A part of a GPU counts as one device too.
        return min(other.gpus or 0, 1) >= min(own.gpus or 0, 1) and self.suits(pool, other)
