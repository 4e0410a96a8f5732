"""Whatever a network returns is read as logits."""

from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from commands import DIGITS, ROADS, run
from generated import write_image_folder
from own_models import Returning
from parts import make_task
from safetensors.torch import load_file

from uqrun.errors import Refusal
from uqrun.models.builder import ModelBuilder

RETURNING = ["model=custom", "model._target_=own_models.Returning"]
MASKS = [*(word for word in ROADS if "width" not in word), *RETURNING, "+model.masks=true"]


def built(form, masks):
    torch.manual_seed(0)
    task = make_task(segmentation=masks, classes=2)
    builder = ModelBuilder(factory=partial(Returning, form=form, masks=masks), task=task)
    return builder.build(torch.device("cpu"))


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize("form", ["dict", "tuple", "object", "one_logit", "flat_logit"])
def test_every_form_gives_the_plain_ones_probabilities(form, masks):
    x = torch.randn(3, 3, 28, 28)
    expected = built("plain", masks)(x).softmax(1)
    torch.testing.assert_close(built(form, masks)(x).softmax(1), expected)


def test_outputs_at_a_stride_are_enlarged_and_cropped_ones_refused():
    x = torch.randn(3, 3, 28, 28)
    network = built("small", masks=True)
    expected = F.interpolate(network.forward(x), (28, 28), mode="bilinear")
    torch.testing.assert_close(network(x), expected)
    with pytest.raises(Refusal, match="pad their input"):
        built("cropped", masks=True)


@pytest.mark.parametrize(
    ("form", "joins"), [("dict", True), ("tuple_in_training", True), ("object", False)]
)
def test_auxiliary_outputs_join_the_loss(form, joins):
    heads = []
    for epochs in 0, 1:
        run("run", *MASKS, f"+model.form={form}", f"trainer.epochs={epochs}")
        heads.append(load_file("run/weights.safetensors")["aux.1.weight"])
    assert torch.equal(*heads) != joins


@pytest.mark.parametrize("method", ["laplace", "mc_dropout method.last_layer=true", "variational"])
def test_the_layer_that_makes_the_output_is_sampled(store, method):
    found = run("run", store, *MASKS, "+model.form=dict", *f"method={method}".split())
    assert found["results"]["test"]["mutual_information"] > 1e-7


@pytest.mark.parametrize("method", ["mc_dropout", "laplace", "variational", "sngp"])
def test_a_network_with_one_logit_trains_and_samples(method):
    write_image_folder(Path("data"), names=("no", "yes"), counts=[("train", 80), ("test", 20)])
    command = ["dataset=image_folder", "dataset.root=data", "figures=false", "optimizer.lr=0.03"]
    command += ["model=custom", "model._target_=own_models.single_logit", f"method={method}"]
    assert run("run", *command)["results"]["test"]["accuracy"] > 0.8


def test_draws_that_do_not_differ_are_no_result(refusal):
    said = refusal(*DIGITS, "model=custom", "model._target_=own_models.Muted", "hydra.run.dir=run")
    assert "draws do not differ" in said
    assert not Path("run/metrics.json").exists()
