from __future__ import annotations

from typing import Any

import torch

from .._client import Client
from .._convert import Array
from .._errors import InvalidArgument
from .._model import ModelState
from ._layers import layers_in


class Averager:
    """Keeps a module's trainable parameters averaged with other workers', through the merger.

    It makes or opens the model `name`, with `settings` as for `create_model`, joins it as `worker`,
    and loads its weights into the module. As a context manager, it leaves at the end.
    """

    def __init__(
        self, client: Client, name: str, module: torch.nn.Module, worker: str | int, **settings: Any
    ) -> None:
        anchors = {layer.anchor for layer in layers_in(module)}
        self._parameters = [
            each for each in module.parameters() if each.requires_grad and each not in anchors
        ]
        if not self._parameters:
            raise InvalidArgument("the module has no trainable parameters to average")
        model = client.create_model(name, self._weights(), exist_ok=True, **settings)
        self._member = model.join(worker)
        self._load(self._member.state)

    def __enter__(self) -> Averager:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._member.__exit__(*failure)

    def merge(self, error: float | torch.Tensor) -> ModelState:
        """Sends the change of the parameters since the last merge, and loads the merged ones."""
        updates = [now - before for now, before in zip(self._weights(), self._loaded)]
        state = self._member.merge(torch.as_tensor(error, dtype=torch.float64).item(), updates)
        self._load(state)
        return state

    def leave(self) -> None:
        """Lets the others go on without this worker."""
        self._member.leave()

    def _weights(self) -> list[Array]:
        return [
            each.detach()
            .to("cpu", torch.promote_types(each.dtype, torch.float32), copy=True)
            .numpy()
            for each in self._parameters
        ]

    def _load(self, state: ModelState) -> None:
        with torch.no_grad():
            for parameter, weights in zip(self._parameters, state.weights):
                parameter.copy_(torch.from_numpy(weights))
        self._loaded = self._weights()  # as the module has rounded them
