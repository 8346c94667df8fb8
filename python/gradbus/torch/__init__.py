"""PyTorch layers whose weights are rows of a table, and what trains them. Needs gradbus[torch]."""

from importlib.util import find_spec as _find_spec

if not _find_spec("torch"):
    raise ModuleNotFoundError(
        "gradbus.torch needs PyTorch: pip install 'gradbus[torch]'", name="torch"
    )

from torch.nn.modules.module import register_module_module_registration_hook as _register

from ._averager import Averager
from ._export import to_torch
from ._layers import Embedding, EmbeddingBag, prefetch
from ._optimizer import Optimizer
from ._rows import rows_on_disk
from ._wrappers import on_submodule as _on_submodule

__all__ = [
    "Averager",
    "Embedding",
    "EmbeddingBag",
    "Optimizer",
    "prefetch",
    "rows_on_disk",
    "to_torch",
]

_register(_on_submodule)
