"""The user data of EKS nodes.

What is rendered is a promise: a release that changes one byte of it rolls users' nodes.
"""

from nodepools.clouds.eks.images import family
from nodepools.clouds.eks.userdata import amazon_linux, bottlerocket, windows
from nodepools.clouds.eks.userdata.join import JoinInfo, joins_itself
from nodepools.spec.resolved import Pool

__all__ = ["JoinInfo", "joins_itself", "render"]

_RENDERERS = {
    "al2023": amazon_linux.al2023,
    "al2": amazon_linux.al2,
    "windows": windows.render,
}


def render(pool: Pool, join: JoinInfo | None, *, hold: bool = False) -> str | None:
    """The user data as plain text, or None if there is none. `join` is ignored unless `joins_itself`.

    With `hold`, a node whose `preScript` or disks fail does not join. Earlier releases deployed none such.
    """
    if joins_itself(pool) and not join:
        raise ValueError(f"pool {pool.key} joins the cluster by itself, so its user data needs a JoinInfo")
    join = join if joins_itself(pool) else None
    if family(pool) == "bottlerocket":  # It runs no scripts.
        return bottlerocket.render(pool, join)
    return _RENDERERS[family(pool)](pool, join, hold=hold)
