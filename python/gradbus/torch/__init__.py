"""PyTorch layers whose weights are rows of a table, and what trains them. Needs gradbus[torch]."""

from importlib.util import find_spec as _find_spec

if not _find_spec("torch"):
    raise ModuleNotFoundError(
        "gradbus.torch needs PyTorch: pip install 'gradbus[torch]'", name="torch"
    )

from ._averager import Averager
from ._layers import Embedding, EmbeddingBag
from ._optimizer import Optimizer

__all__ = ["Averager", "Embedding", "EmbeddingBag", "Optimizer"]
