"""The release archive, and weights carried to an offline machine. `scripts/check-install` has the slower ways."""

import os
import shutil
import subprocess

from conftest import BUILD_ENVIRONMENT, RELEASE, ROOT
from huggingface_hub import hf_hub_download


def test_the_archive_runs_the_demo_outside_the_checkout():
    command = [ROOT / "scripts" / "check-install", "archive"]
    done = subprocess.run(command, capture_output=True, text=True, env=BUILD_ENVIRONMENT)
    assert done.returncode == 0 and done.stdout.endswith("ran the demo\n"), done.stderr


def test_weights_given_once_serve_an_offline_machine_from_then_on(data, tmp_path):
    def embed(*options):
        command = [RELEASE / "lungscope", "embed", data / "slides" / "cmu-1-small-region.svs", "-o", tmp_path / "out"]
        offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
        options = ["--cache", tmp_path / "cache", "--precision=f32", *options]
        return subprocess.run([*command, *options], capture_output=True, text=True, env=offline)

    refused = embed()
    assert refused.returncode == 2 and "timm/resnet50.tv_in1k/resolve/main/model.safetensors" in refused.stderr
    carried = shutil.copy(hf_hub_download("timm/resnet50.tv_in1k", "model.safetensors"), tmp_path / "carried")
    assert embed("--encoder", carried, "--set=encoder.input=64").returncode == 0
    os.remove(carried)
    # At another size it needs the weights themselves, not the encoder that was prepared from them.
    assert embed("--set=encoder.input=96").returncode == 0
