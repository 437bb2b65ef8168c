"""EC2's instance families."""

from nodepools.spec.catalog import Machine
from nodepools.spec.resolved import Pool
from nodepools.spec.size_series import SizeSeries


class EksSizes(SizeSeries):
    specialized = r"(d|f|h|inf|trn|vt|u|mac).*"
    discouraged = r"(a1|[cm][1-4]|r[34]|t[12]|i[23]|x1e?)\..*"  # Graviton 1, and those from before Nitro

    def series(self, size: str) -> str:
        return size.partition(".")[0]

    def suits(self, pool: Pool, machine: Machine) -> bool:
        return not pool.spec.aws.capacity_reservation_id and bool(machine.max_pods)
