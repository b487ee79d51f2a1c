"""The gated-attention head against PyTorch in double precision: outputs, gradients and AdamW."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import linear

CLAM = {"features": 192, "projection": {"width": 512, "dropout": 0}, "attention": 256, "extras": 0, "classes": 2}
ODD = {"features": 192, "projection": {"width": 37, "dropout": 0}, "attention": 19, "extras": 5, "classes": 3}
BARE = {"features": 192, "projection": None, "attention": 96, "extras": 2, "classes": 6}


def forward(weights, rows, lengths, extras):
    def layer(name, x):
        return linear(x, weights[f"{name}.weight"], weights.get(f"{name}.bias"))

    tiles = layer("projection", rows).relu() if "projection.weight" in weights else rows
    scores = layer(
        "attention.score", layer("attention.tanh", tiles).tanh() * layer("attention.sigmoid", tiles).sigmoid()
    )
    bags = zip(scores.split(lengths), tiles.split(lengths), strict=True)
    pooled = torch.cat([score.softmax(0).T @ bag for score, bag in bags])
    tile_extras = extras.repeat_interleave(torch.tensor(lengths), 0)
    return {
        "scores": scores,
        "logits": layer("classifier", torch.cat([pooled, extras], 1)),
        "tile_logits": layer("classifier", torch.cat([tiles, tile_extras], 1)),
    }


def error(ours, exact):
    return float((ours.flatten() - exact.detach().flatten()).norm() / exact.detach().norm())


@pytest.mark.parametrize("isa", ["", "portable"], ids=["best", "portable"])
@pytest.mark.parametrize(("spec", "bags"), [(CLAM, 1), (CLAM, 7), (ODD, 5), (BARE, 32)])
def test_head_matches_pytorch(example, data, tmp_path, spec, bags, isa):
    torch.manual_seed(0)
    arrays = [np.load(path) for path in sorted((data / "tcga-lung" / "bags").glob("*.npy"))[:bags]]
    lengths = [len(array) for array in arrays]
    rows = torch.from_numpy(np.concatenate(arrays))
    extras = torch.randn(bags, spec["extras"])
    targets = torch.rand(bags, spec["classes"]) ** 3 * 2
    batch = {"rows": rows, "lengths": torch.tensor(lengths).float(), "extras": extras, "targets": targets}
    save_file(batch, tmp_path / "batch")
    example("head_steps", json.dumps(spec), tmp_path / "batch", tmp_path / "results", env={"LUNGSCOPE_ISA": isa})
    ours = load_file(tmp_path / "results")

    names = [name.removeprefix("start/") for name in ours if name.startswith("start/")]
    weights = {name: ours[f"start/{name}"].double().requires_grad_() for name in names}
    optimiser = torch.optim.AdamW(weights.values(), lr=2e-4, weight_decay=0.1)
    losses = []
    for step in range(20):
        optimiser.zero_grad()
        outputs = forward(weights, rows.double(), lengths, extras.double())
        losses.append(-(targets * outputs["logits"].log_softmax(1)).sum(1).mean())
        losses[-1].backward()
        if step == 0:
            for name, output in outputs.items():
                assert error(ours[name], output) < 1e-5, name
            for name, weight in weights.items():
                assert error(ours[f"gradient/{name}"], weight.grad) < 1e-4, name
        optimiser.step()
    assert error(ours["losses"], torch.stack(losses)) < 1e-4
    for name, weight in weights.items():
        start = ours[f"start/{name}"].double()
        assert error(ours[f"trained/{name}"] - start, weight - start) < 2e-3, name
