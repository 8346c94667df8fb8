"""gradbus.torch under torchrun, beside PyTorch's own layers and optimizers."""

import json

import pytest
from harness import ROOT
from ranks import torchrun


@pytest.mark.heavy
@pytest.mark.xdist_group("torch")
def test_three_ranks_take_pytorchs_steps(cluster):
    with torchrun(3, ROOT / "tests/support/ddp_twins.py", cluster.endpoint) as ranks:
        *pairs, refusal = map(json.loads, ranks.stdout)
        assert ranks.wait() == 0
    assert len(pairs) == 14
    assert [pair for pair in pairs if not (pair["twin"] < 1e-5 and pair["ranks"] == 0)] == []
    assert refusal["error"].startswith("rank 0: the gradient of key 1")
