"""Multi-agent reinforcement learning, built from plugins.

The public names are listed in `__init__.pyi`. They load on first use, so that finding plugins and
printing help do not import torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
