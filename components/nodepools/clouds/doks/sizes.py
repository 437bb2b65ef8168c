"""DigitalOcean's Droplet plans."""

import re

from nodepools.spec.size_series import SizeSeries


class DoksSizes(SizeSeries):
    specialized = r"(gpu|so).*"

    def series(self, size: str) -> str:
        """A GPU size's slug has the model, the number of GPUs, their memory, and whether it is spot."""
        return re.sub(r"x\d+-\d+gb", "", size) if size.startswith("gpu-") else size.partition("-")[0]
