"""pairpick tells a structure-from-motion pipeline which photo pairs are worth matching.

The names in `__init__.pyi` are the public API. Every submodule is internal, and may change.
"""

import lazy_loader

# Names load at first use, so that the program can handle Ctrl-C before numpy imports.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
