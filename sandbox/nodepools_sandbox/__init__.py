"""Local stand-ins for AKS, EKS and DOKS, under the real Pulumi engine and real Kubernetes.

The names in `__init__.pyi` load on first use, so that using `control_plane` alone loads no stand-in.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
