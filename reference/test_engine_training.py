"""Every architecture and optimiser against timm and PyTorch: features, gradients and running statistics."""

import copy
import json
from itertools import pairwise

import pytest
import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from timm.optim import RMSpropTF
from torch import nn

CLASSES = 5
# One step of plain SGD at this rate changes each weight by so much that the gradient can be read off exactly.
HUGE_RATE = 2.0**40
PLAIN_SGD = {"sgd": {"momentum": 0, "weight_decay": 0}}


class ScratchCnn(nn.Module):
    pretrained_cfg = {"mean": [0.0] * 3, "std": [1.0] * 3}

    def __init__(self):
        super().__init__()
        self.conv1, self.conv2, self.conv3, self.conv4 = (nn.Conv2d(*pair, 2) for pair in pairwise([3, 16, 32, 64, 64]))

    def forward(self, x):
        for conv in self.conv1, self.conv2, self.conv3, self.conv4:
            x = nn.functional.max_pool2d(conv(x).relu(), 2)
        return x.mean((2, 3))


def seeded(architecture):
    """The network without its classifier, with weights that keep the signal alive and biases that are not zero."""
    torch.manual_seed(0)
    name = {"xception": "legacy_xception", "vgg16-crop": "vgg16"}.get(architecture, architecture)
    model = ScratchCnn() if architecture == "scratch-cnn" else timm.create_model(name, num_classes=0)
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 4:
            tensor.uniform_(-1, 1).mul_((4 / tensor[0].numel()) ** 0.5)
        elif name.endswith(("bias", "running_mean")):
            tensor.uniform_(-0.1, 0.1)
        elif tensor.ndim == 1:
            tensor.uniform_(0.8, 1.2).mul_(0.2 if name.endswith("bn3.weight") else 1)
    return model


def error(ours, exact):
    return float((ours.flatten() - exact.flatten()).norm() / exact.norm())


class Trial:
    """One batch, through our engine and then through a PyTorch model."""

    def __init__(self, example, folder, architecture, model, images, side, flat=False, **settings):
        self.rgb = torch.randint(0, 256, (images, side, side, 3)).float()
        if flat:
            self.rgb = self.rgb[:, :1, :1].repeat(1, side, side, 1)
        self.targets = torch.rand(images, CLASSES) ** 3
        save_file(model.state_dict(), folder / "weights")
        save_file({"rgb": self.rgb, "targets": self.targets}, folder / "batch")
        defaults = {
            "precision": "f32",
            "frozen_share": 0,
            "frozen_norms": False,
            "optimiser": PLAIN_SGD,
            "rate": HUGE_RATE,
        }
        settings = json.dumps(defaults | {"architecture": architecture, "steps": 1} | settings)
        files = [folder / name for name in ("weights", "batch", "results")]
        example("train_steps", settings, *files)
        self.ours = load_file(folder / "results")
        self.layers = safe_open(folder / "results", "pt").metadata()["layers"].split()
        files[0].unlink()
        self.model = model
        model.classifier = nn.ParameterDict(
            {"weight": self.ours["first classifier"].clone(), "bias": torch.zeros(CLASSES)}
        )

    def features(self):
        mean, std = (torch.tensor(self.model.pretrained_cfg[key]) for key in ("mean", "std"))
        pixels = ((self.rgb / 255 - mean) / std).permute(0, 3, 1, 2)
        return self.model(pixels.contiguous())

    def loss(self):
        logits = nn.functional.linear(self.features(), self.model.classifier["weight"], self.model.classifier["bias"])
        return -(self.targets * logits.log_softmax(1)).sum(1).mean()

    def freeze(self, convolutions, frozen_norms):
        depth = 0
        for module in self.model.modules():
            depth += isinstance(module, nn.Conv2d)
            if isinstance(module, nn.Conv2d | nn.BatchNorm2d):
                if depth <= convolutions or (frozen_norms and isinstance(module, nn.BatchNorm2d)):
                    module.eval().requires_grad_(False)

    def check_features(self, tolerance):
        self.model.eval()
        with torch.no_grad():
            assert error(self.ours["encoded"], self.features()) < tolerance
        self.model.train()

    def check_step(self, tolerance):
        loss = self.loss()
        loss.backward()
        assert error(self.ours["losses"], loss.detach()) < tolerance / 10
        learnt = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        worst = 0
        for name, tensor in self.model.state_dict().items():
            if name in learnt:
                gradient = (tensor - self.ours[name]) / HUGE_RATE
                exact = learnt[name].grad
                # A bias that the next batch norm removes has no gradient, so it is judged on the scale of its layer.
                scale = max(
                    exact.norm(), learnt[name.removesuffix("bias").removesuffix("weight") + "weight"].grad.norm()
                )
                worst = max(worst, float((gradient - exact).norm() / scale))
                assert worst < tolerance, name
            elif tensor.is_floating_point():
                assert error(self.ours[name], tensor) < tolerance / 10, name
        print(f"worst gradient {worst:.1e}")

    def check_against_autocast(self):
        learnt = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        exact = torch.autograd.grad(self.loss(), list(learnt.values()))
        with torch.autocast("cpu"):
            loss = self.loss()
        for name, theirs, gradient in zip(learnt, torch.autograd.grad(loss, list(learnt.values())), exact, strict=True):
            ours = (learnt[name].detach() - self.ours[name]) / HUGE_RATE
            assert error(ours, gradient) < 2 * error(theirs, gradient) + 0.01, name


@pytest.fixture
def trial(example, tmp_path):
    return lambda architecture, *arguments, model=None, **settings: Trial(
        example, tmp_path, architecture, model or seeded(architecture), *arguments, **settings
    )


SIDES = {
    "scratch-cnn": 70,
    "resnet18": 70,
    "resnet34": 64,
    "resnet50": 61,
    "resnet152": 64,
    "vgg16": 70,
    "vgg19": 32,
    "inception_v3": 111,
    "xception": 75,
    "nasnetalarge": 71,
}
# In these, the statistics of small batches magnify rounding until it tips a few ReLUs and max pools the other way.
# Each of those moves every earlier gradient.
DEEP = ["resnet152", "inception_v3", "xception", "nasnetalarge"]


@pytest.mark.parametrize("architecture", SIDES)
def test_features_and_gradients_match_timm(trial, architecture):
    run = trial(architecture, 3, SIDES[architecture])
    run.check_features(1e-4)
    run.check_step(0.1 if architecture in DEEP else 0.01)


@pytest.mark.parametrize("architecture", DEEP)
def test_deep_gradients_match_closely_with_frozen_norms(trial, architecture):
    run = trial(architecture, 2, SIDES[architecture], frozen_norms=True)
    run.freeze(0, frozen_norms=True)
    run.check_step(0.01)


@pytest.mark.parametrize(("share", "frozen_norms"), [(0.5, False), (0.25, True), (1, False)])
def test_frozen_layers_stay_as_they_are(trial, share, frozen_norms):
    run = trial("resnet18", 3, 48, frozen_share=share, frozen_norms=frozen_norms)
    run.freeze(share * 20, frozen_norms)
    run.check_step(1e-3)


PROBED = {
    "vgg16-crop": (50, ["features.14", "features.28", "features.29", "features.30", "pre_logits.fc1"]),
    "resnet50": (50, ["conv1", "layer2.0.downsample.0", "layer3.5", "layer4"]),
    "inception_v3": (111, ["Mixed_6e", "Mixed_7c.branch3x3_2a"]),
    "xception": (75, ["block12", "conv4.conv1"]),
    "nasnetalarge": (71, ["cell_11"]),
}


@pytest.mark.parametrize("architecture", PROBED)
def test_layers_and_grad_cam_match_pytorch(trial, architecture):
    side, layers = PROBED[architecture]
    run = trial(architecture, 2, side, steps=0, layers=layers)
    run.check_features(1e-4)
    modules = dict(run.model.eval().named_modules())
    maps = {}
    assert set(run.layers) <= set(modules)
    for layer in layers:
        # The clone keeps the output from a ReLU that works in place.
        modules[layer].register_forward_hook(lambda _, __, output, layer=layer: maps.setdefault(layer, output).clone())
    score = run.features()[0] @ run.model.classifier["weight"].T @ run.targets[0]
    for (layer, output), gradient in zip(maps.items(), torch.autograd.grad(score, list(maps.values())), strict=True):
        assert error(run.ours[f"features of {layer}"], output.detach().mean((2, 3))) < 1e-4, layer
        signed = (gradient[0].mean((1, 2), keepdim=True) * output[0].detach()).sum(0).flatten()
        assert (run.ours[f"heat of {layer}"] - signed.relu()).norm() < 2e-3 * signed.norm(), layer


@pytest.mark.parametrize("precision", ["f32", "auto"])
def test_vgg_for_crops_trains_its_last_layers_as_timms_does(trial, precision):
    model = seeded("vgg16")
    model.pre_logits.fc1.weight = nn.Parameter(model.pre_logits.fc1.weight.detach().sum((2, 3), keepdim=True))
    model.pre_logits.input_kernel_size = 1
    run = trial("vgg16-crop", 19, 50, model=model, frozen_share=0.8, precision=precision)
    run.freeze(12, frozen_norms=False)
    if precision == "f32":
        run.check_step(1e-3)
    else:
        run.check_against_autocast()


def test_the_scratch_cnn_has_the_published_number_of_parameters(trial):
    ours = trial("scratch-cnn", 1, 32).ours
    assert sum(tensor.numel() for name, tensor in ours.items() if name.endswith((".weight", ".bias"))) == 27_317


OPTIMISERS = {
    "nadam": ("nadam", lambda weights: torch.optim.NAdam(weights, 1e-3, eps=1e-7)),
    "adamw": ({"adamw": {"weight_decay": 0.5}}, lambda weights: torch.optim.AdamW(weights, 1e-3, weight_decay=0.5)),
    "sgd": (
        {"sgd": {"momentum": 0.9, "weight_decay": 0.1}},
        lambda weights: torch.optim.SGD(weights, 1e-3, 0.9, weight_decay=0.1),
    ),
    "rmsprop": (
        {"rmsprop": {"decay": 0.9, "momentum": 0.9, "epsilon": 1.0}},
        lambda weights: RMSpropTF(weights, 1e-3, alpha=0.9, momentum=0.9, eps=1.0),
    ),
}


@pytest.mark.parametrize("isa", ["", "portable"], ids=["best", "portable"])
@pytest.mark.parametrize("name", OPTIMISERS)
def test_optimisers_match_pytorch_at_every_step_on_fixed_gradients(example, tmp_path, name, isa):
    settings, create_reference = OPTIMISERS[name]
    steps = 200
    count = 1001
    torch.manual_seed(0)
    initial = torch.randn(count) * 0.01
    rates = torch.linspace(1e-3, 1e-4, steps)
    # The sizes run from well below every epsilon to well above, and some gradients are zero, as a dead unit's are.
    gradients = (torch.randn(count) + torch.randn(steps, count)) * torch.logspace(-10, 1, count)
    gradients[:, ::50] = 0
    gradients[steps // 2 :, 1::50] = 0
    save_file({"initial": initial, "gradients": gradients, "rates": rates}, tmp_path / "given")
    files = [tmp_path / "given", tmp_path / "results"]
    example("optimiser_steps", json.dumps(settings), *files, env={"LUNGSCOPE_ISA": isa})
    trajectory = load_file(tmp_path / "results")["weights"].double()

    weights = initial.double().requires_grad_()
    reference = create_reference([weights])
    before = initial.double()
    for step, (gradient, rate, ours) in enumerate(zip(gradients, rates, trajectory, strict=True)):
        # Each step starts from our weights, so that their rounding to f32 does not add up and widen the tolerance.
        weights.data.copy_(before)
        weights.grad = gradient.double()
        reference.param_groups[0]["lr"] = float(rate)
        reference.step()
        change = weights.detach() - before
        tolerance = 1e-5 * change.abs() + 3e-7 * before.abs() + 1e-5 * rate
        assert ((ours - before - change).abs() <= tolerance).all(), f"step {step}"
        before = ours


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", OPTIMISERS)
def test_20_steps_of_training_match_pytorch(trial, name, seed):
    """The tiles are flat colours. On textured ones rounding can make a max pool pick another pixel, after which the
    runs diverge, as PyTorch's own do in f32 and f64."""
    settings, create_reference = OPTIMISERS[name]
    model = seeded("scratch-cnn")
    torch.manual_seed(seed)
    run = trial("scratch-cnn", 4, 40, model=model, flat=True, optimiser=settings, rate=1e-3, steps=20)
    start = copy.deepcopy(model.state_dict())
    reference = create_reference(model.parameters())
    for step in range(20):
        reference.zero_grad()
        loss = run.loss()
        assert error(run.ours["losses"][step], loss.detach()) < 1e-5, f"step {step}"
        loss.backward()
        reference.step()
    for key, tensor in model.state_dict().items():
        assert error(run.ours[key] - start[key], tensor - start[key]) < 5e-3, key


@pytest.mark.parametrize("architecture", ["resnet18", "inception_v3"])
def test_published_weights_give_timms_features(trial, architecture):
    model = timm.create_model(f"{architecture}.tv_in1k", num_classes=0)
    published = load_file(hf_hub_download(f"timm/{architecture}.tv_in1k", "model.safetensors"))
    model.load_state_dict({name: published[name] for name in model.state_dict()})
    trial(architecture, 1, model.pretrained_cfg["input_size"][1], model=model, steps=0).check_features(1e-4)


@pytest.mark.parametrize(("architecture", "frozen_norms"), [("resnet18", False), ("inception_v3", True)])
def test_the_default_precision_errs_no_more_than_autocast(trial, architecture, frozen_norms):
    run = trial(architecture, 4, 96, precision="auto", frozen_norms=frozen_norms)
    run.freeze(0, frozen_norms)
    run.check_against_autocast()
