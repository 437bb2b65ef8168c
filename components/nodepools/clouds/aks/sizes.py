"""Azure's size series. MicrosoftDocs/azure-compute-docs has the retired ones in `retired-sizes-list.md`."""

import re

from nodepools.spec.catalog import Machine
from nodepools.spec.resolved import Pool
from nodepools.spec.size_series import SizeSeries

_RETIRED = r"(ds?|fs?|gs?|l|b)[\d-]+[a-z]*|(a|ds?|f|l)[\d-]+[ms]?_v2(_promo)?|m192i\w+_v2"
_NO_PREMIUM_DISKS = r"[a-z][\d-]+[a-rt-z]*_v\d"
_PARTIAL_GPUS = r"standard_n(v|g|c\d+ads_a10_).*"


class AksSizes(SizeSeries):
    specialized = r"standard_([de]c|[hlnp]).*"
    discouraged = rf"standard_({_RETIRED}|{_NO_PREMIUM_DISKS})"

    def series(self, size: str) -> str:
        return re.sub(r"[\d-]+", "", size, count=1)

    def suits(self, pool: Pool, machine: Machine) -> bool:
        azure = pool.spec.azure
        # The rules pass a figure that the catalog lacks, but advice must not rest on one.
        return not (
            azure.capacity_reservation_group_id
            or (azure.disk_type == "ephemeral" and not machine.ephemeral_disk_gb)
            or (azure.host_encryption and not machine.host_encryption)
            or re.fullmatch(_PARTIAL_GPUS, machine.size.lower())  # The catalog counts any part as 1.
        )
