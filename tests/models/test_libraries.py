"""Networks from timm, torchvision, transformers and smp."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from commands import QUICK, options, read, refused, run, saved
from generated import write_image_folder, write_mask_folder
from hub_models import write_segformer, write_vit
from networks import timm as timm_network
from parts import McDropout, make_task
from safetensors.torch import load_file
from segmentation_models_pytorch import MODEL_ARCHITECTURES_MAPPING
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from uqrun import load
from uqrun.core.geometry import normalise
from uqrun.models.from_smp import Smp
from uqrun.models.from_torchvision import torchvision_model
from uqrun.models.pretrained import IMAGENET_MEAN, IMAGENET_STD

PHOTOS = ["dataset=image_folder", "dataset.root=photos", "figures=false", "trainer.epochs=1"]
SCENES = ["dataset=mask_folder", "dataset.root=scenes", "dataset.classes=3", "figures=false"]
SCENES += ["dataset.size=[32,32]", "trainer.epochs=1"]
UNTRAINED = "model.pretrained=false"
NETWORKS = {
    "resnet": [*PHOTOS, "model=timm", "model.name=test_resnet", UNTRAINED],
    "vit": [*PHOTOS, "model=timm", "model.name=test_vit", UNTRAINED],
    "convnext": [
        *PHOTOS,
        "model=timm",
        "model.name=test_convnext",
        UNTRAINED,
        "dataset.size=[32,32]",
    ],
    "deeplabv3": [*SCENES, "model=torchvision", UNTRAINED],
    "segformer": [*SCENES, "model=transformers", "model.name=segformer"],
    "smp_unet": [*SCENES, "model=smp", "model.encoder=tu-test_efficientnet", UNTRAINED],
}


@pytest.fixture(autouse=True)
def data():
    write_image_folder(Path("photos"))
    write_mask_folder(Path("scenes"))


@pytest.fixture
def pretrained_timm(monkeypatch):
    """timm's models keep their random weights, in place of a download."""
    monkeypatch.setattr("timm.models._builder.load_pretrained", lambda *_, **__: None)


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_every_method_works_or_says_why_not(name):
    if name == "segformer":
        write_segformer()
    for method in options("method"):
        command = [*NETWORKS[name], f"method={method}", *QUICK.get(method, []), "num_estimators=2"]
        if method == "mcbn" and name in ("vit", "convnext"):
            assert "needs batch norm" in refused(*command)
            continue
        test = run("run", *command)["results"]["test"]
        # In a deep and barely trained network, the statistics of four tiny images run wild.
        assert test["nll"] < (math.inf if (name, method) == ("deeplabv3", "mcbn") else 10), method
        assert method in ("baseline", "sngp") or test["mutual_information"] > 0, method


def test_each_of_a_list_of_heads_gets_dropout():
    command = [*PHOTOS, "model=timm", "model.name=crossvit_tiny_240", UNTRAINED, "trainer.epochs=0"]
    assert run("run", *command, "num_estimators=2")["results"]["test"]["mutual_information"] > 0


def first_layers_input(network, images, task):
    seen = []
    first = next(module for module in network.modules() if isinstance(module, nn.Conv2d))
    first.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    network.eval()(normalise(images, task))
    return seen[0]


@pytest.mark.parametrize("channels", [1, 3])
def test_a_model_gets_its_own_normalisation(channels):
    task = replace(
        make_task(size=(32, 32)), mean=IMAGENET_MEAN[:channels], std=IMAGENET_STD[:channels]
    )
    images = torch.randint(256, (2, channels, 32, 32), dtype=torch.uint8)
    assert timm.get_pretrained_cfg("test_vit").mean == (0.5, 0.5, 0.5)
    found = first_layers_input(timm_network("test_vit", task, normalise=True), images, task)
    torch.testing.assert_close(found, images / 127.5 - 1, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("overrides", "side"),
    [
        (["model.name=test_resnet"], 128),
        (["model.name=test_resnet", "dataset.size=[40,40]"], 40),
        (["model.name=test_resnet", UNTRAINED], 28),
        (["model.name=test_vit"], 128),
        (["model.name=test_vit", "dataset.size=[48,48]"], 48),
        (["model.name=test_vit", "model.native_size=true"], 160),
    ],
)
def test_a_pretrained_model_gets_a_size_that_suits_it(pretrained_timm, overrides, side):
    run("run", *PHOTOS, "model=timm", "method=baseline", "trainer.epochs=0", *overrides)
    saved_run = load("run")
    images = torch.zeros(1, 3, *saved_run.task.size)
    assert first_layers_input(saved_run.network, images, saved_run.task).shape[2:] == (side, side)


def test_a_mean_that_is_set_wins(pretrained_timm):
    command = [*PHOTOS, "model=timm", "model.name=test_vit", "method=baseline", "trainer.epochs=0"]
    assert run("run", *command)["config"]["model"]["normalise"] is True
    typed = run("run", *command, "dataset.mean=[0.485,0.456,0.406]")
    assert typed["config"]["model"]["normalise"] is False


def test_a_file_is_scored_at_the_size_that_it_was_trained_at(pretrained_timm):
    command = [*PHOTOS, "model=timm", "model.name=test_resnet", "method=baseline"]
    trained = run("trained", *command)
    shutil.copy("trained/weights.safetensors", "copy.safetensors")
    stored = f"outputs/checkpoints/{trained['checkpoints'][0]['key']}"
    for weights in "copy.safetensors", stored:
        assert run("run", *command, f"weights={weights}")["results"] == trained["results"]
    torch.save(load_file("copy.safetensors"), "foreign.pt")
    assert run("run", *command, "weights=foreign.pt")["config"]["model"]["min_size"] == 0


@pytest.mark.parametrize(
    ("overrides", "rates"),
    [
        (["model.name=test_vit"], (1e-3, 0.03)),
        (["model.name=test_convnext"], (1e-3, 0.03)),
        (["model.name=test_resnet"], (1e-3, 1)),
        (["model.name=test_vit", "optimizer.lr=2e-5"], (2e-5, 1)),
        (["model.name=test_vit", "optimizer.backbone_lr=0"], (1e-2, 0)),
        (["model.name=test_vit", UNTRAINED], (1e-3, 1)),
    ],
)
def test_a_pretrained_model_gets_rates_that_suit_it(pretrained_timm, overrides, rates):
    command = [*PHOTOS, "model=timm", "method=baseline", "dataset.size=[32,32]", *overrides]
    key = run("run", *command)["checkpoints"][0]["key"]
    optimizer = read(f"outputs/checkpoints/{key}/done.json")["recipe"]["optimizer"]
    assert (optimizer["lr"], optimizer["backbone_lr"]) == rates


def test_a_random_head_is_not_scored_without_a_word(capsys):
    found = run("run", *NETWORKS["resnet"], "trainer.epochs=0")
    assert "last layer is random" in found["results"]["test"]["notes"][0]
    assert "last layer is random" in capsys.readouterr().out


def test_transformers_model_gives_its_own_outputs_and_its_run_needs_no_hub():
    network = write_vit(labels=("cat", "dog", "owl"))
    command = [*PHOTOS, "model=transformers", "model.name=vit", "method=baseline"]
    found = run(
        "run", *command, "dataset.size=[32,32]", "trainer.epochs=0", "save_predictions=true"
    )
    assert found["results"]["test"]["notes"] == []
    shutil.rmtree("vit")
    predicted = list(load("run").predict("photos/test"))
    x = (torch.tensor(np.array([one.image for one in predicted])) / 255 - 0.5) / 0.25
    expected = network(x).logits.softmax(1).detach()
    np.testing.assert_allclose([one.probs for one in predicted], expected, atol=1e-5)
    np.testing.assert_allclose(saved("run")["probs"], expected, atol=1e-5)


def test_a_head_with_the_classes_in_another_order_is_refused():
    write_vit(labels=("owl", "cat", "dog"))
    assert "dataset.classes=[owl,cat,dog]" in refused(
        *PHOTOS, "model=transformers", "model.name=vit"
    )


def test_transformers_vit_takes_grey_images_of_another_size():
    write_vit()
    command = ["dataset=mnist", "model=transformers", "model.name=vit", "figures=false"]
    found = run("run", *command, "dataset.size=[24,24]", "trainer.epochs=1")
    assert json.loads(found["config"]["model"]["description"])["std"] == [0.25] * 3


@pytest.mark.parametrize("name", ["squeezenet1_1", "lraspp_mobilenet_v3_large"])
def test_torchvision_keeps_all_but_the_head(monkeypatch, name):
    masks = name.startswith("lraspp")
    published = torchvision.models.get_model(name, **{"weights_backbone": None} if masks else {})
    state = published.state_dict()
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", lambda *_, **__: state)
    task = make_task(segmentation=masks, size=(64, 64))
    network = torchvision_model(task, name, True, 0.2, True, 0, native_size=False)
    ours = network.state_dict()
    new = [key for key in ours if not torch.equal(ours[key], state[key])]
    assert len(new) == (4 if masks else 2)
    assert all("classifier" in key for key in new)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([*PHOTOS, "model=torchvision", "model.name=resnet51"], "Did you mean resnet5"),
        ([*SCENES, "model=torchvision", "model.name=resnet50"], "no segmenter resnet50"),
        ([*PHOTOS, "model=transformers", "model.name=photos"], "photos could not be loaded"),
    ],
)
def test_a_wrong_name_is_refused(overrides, message):
    assert message in refused(*overrides)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", sorted(set(MODEL_ARCHITECTURES_MAPPING) - {"dpt"}))
def test_sampling_runs_the_encoder_of_any_smp_architecture_once(architecture):
    task = make_task(segmentation=True, size=(128, 128))
    settings = {"pretrained": False, "dropout": 0.2, "normalise": False, "description": None}
    network = Smp(task, architecture, "tu-test_resnet", **settings).eval()
    method = McDropout(num_estimators=2)
    method.setup(network, {}, task)
    x = torch.randn(1, 3, 128, 128)

    def operations(function):
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            function(x)
        return counter.get_total_flops()

    sampling = operations(lambda x: list(method.draws(x)))
    with_one_encoder = 2 * operations(network) - operations(network.encoder)
    if architecture == "manet":  # its skips' parts of convolutions are shared too
        assert operations(network) < sampling < with_one_encoder
    else:
        assert sampling == with_one_encoder
