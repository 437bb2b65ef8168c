"""Kubernetes clusters with purpose-built node pools on AKS, EKS and DOKS.

Each name in `__init__.pyi` loads on first use, so that a stack pays only for the SDKs of its own clouds.
"""

import gc
from typing import Any

import lazy_loader

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    # Importing an SDK makes very many objects and no garbage, so collecting meanwhile only costs time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return _load(name)
    finally:
        if collecting:
            gc.enable()
