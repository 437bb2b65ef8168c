"""The config schema and all that follows from it alone. Nothing here imports Pulumi.

The names in `__init__.pyi` load on first use, since this package and the clouds' settings import each other.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
