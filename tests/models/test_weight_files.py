"""Checkpoints as people save them."""

import argparse
import logging
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import DIGITS, read, refused, run
from generated import patterns, save, write_image_folder
from omegaconf import OmegaConf
from parts import LeNet
from safetensors.torch import load_file, save_file
from torch import nn

from uqrun.errors import Refusal
from uqrun.models import weight_files
from uqrun.models.matching import match


class AttributeDict(dict):
    pass


def loaded(network, file="saved.pth", key=None):
    return match(weight_files.read(file), network, key)


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def renamed(state):
    return {f"layer{n}.{name.rpartition('.')[2]}": state[name] for n, name in enumerate(state)}


def deep(layers=12):
    blocks = (nn.Conv2d(8 if number else 3, 8, 3) for number in range(layers))
    return nn.Sequential(*blocks, nn.Linear(8, 2))


SETTINGS = {
    "args": argparse.Namespace(lr=0.1, data=Path("data")),
    "hyper_parameters": AttributeDict(lr=0.1),
    "best": np.float64(0.9),
    "optimizer": {"state": {0: {"exp_avg": torch.zeros(3)}}},
    "cfg": OmegaConf.create({"a": [1]}),
}
FORMS = {
    "plain": lambda state: state,
    "ddp": lambda state: prefixed("module.", dict(reversed(state.items()))),
    "compiled": lambda state: prefixed("_orig_mod.", state),
    "lightning": lambda state: {
        "state_dict": prefixed("net.", state) | {"loss.weight": torch.ones(10)}
    },
    "averaged": lambda state: {"n_averaged": torch.tensor(3), **prefixed("module.", state)},
    "model_state": lambda state: {"cur_itrs": 5, "model_state": state, **SETTINGS},
    "no_counters": lambda state: {name: state[name] for name in state if "batches" not in name},
    "renamed": renamed,
    "renamed_with_more": lambda state: {"net": renamed(state) | {"n_averaged": torch.tensor(3)}},
}


@pytest.mark.parametrize("form", FORMS)
def test_weights_load_as_people_save_them(form):
    state = LeNet(1, 10).state_dict()
    torch.save(FORMS[form](state), "saved.pth")
    torch.testing.assert_close(loaded(LeNet(1, 10)), state, atol=0, rtol=0)


def test_the_prefix_may_be_on_the_models_side():
    state = LeNet(1, 10).state_dict()
    save_file(state, "saved.safetensors")
    found = loaded(nn.ModuleDict({"net": LeNet(1, 10)}), "saved.safetensors")
    torch.testing.assert_close(found, prefixed("net.", state), atol=0, rtol=0)


def test_what_is_left_out_is_named(caplog):
    torch.save(FORMS["lightning"](LeNet(1, 10).state_dict()), "saved.pth")
    with caplog.at_level(logging.INFO):
        loaded(LeNet(1, 10))
    assert "left out state_dict.loss.weight" in caplog.text


def test_of_two_networks_it_says_which_and_can_take_the_other(caplog):
    states = {name: LeNet(1, 10).state_dict() for name in ("state_dict", "state_dict_ema")}
    torch.save(states, "saved.pth")
    torch.testing.assert_close(loaded(LeNet(1, 10)), states["state_dict"])
    assert "state_dict is used. For another, set weights_key=state_dict_ema" in caplog.text
    run("run", *DIGITS, "weights=saved.pth", "weights_key=state_dict_ema")
    torch.testing.assert_close(load_file("run/weights.safetensors"), dict(states["state_dict_ema"]))
    assert "only state_dict, state_dict_ema" in refused(
        *DIGITS, "weights=saved.pth", "weights_key=x"
    )


def test_sorted_tensors_load_where_their_shapes_leave_no_doubt():
    state = deep().state_dict()
    save_file({name.replace("12.", "fc."): state[name] for name in state}, "saved.safetensors")
    torch.testing.assert_close(loaded(deep(), "saved.safetensors"), state, atol=0, rtol=0)


@pytest.mark.parametrize("file", ["saved.safetensors", "sorted.pth"])
def test_sorted_tensors_never_land_in_the_wrong_layer(file):
    state = prefixed("conv", deep().state_dict())
    save_file(state, "saved.safetensors")
    torch.save(dict(sorted(state.items())), "sorted.pth")
    with pytest.raises(Refusal, match="cannot be told apart"):
        loaded(deep(), file)


def test_a_deeper_networks_tensors_are_not_taken_for_a_shallower_one():
    def network(blocks):
        body = nn.Sequential(*(nn.Linear(4, 4) for _ in range(blocks)))
        return nn.ModuleDict({"body": body, "head": nn.Linear(4, 2)})

    torch.save(network(3).state_dict(), "saved.pth")
    with pytest.raises(Refusal, match=r"layers that the model lacks: body\.2\.weight"):
        loaded(network(2))


@pytest.mark.parametrize("function", [os.mkdir, Path.mkdir])
def test_a_pickle_never_runs(tmp_path, function):
    class Payload:
        def __reduce__(self):
            return function, (tmp_path / "ran",)

    torch.save({"weight": Payload()}, "saved.pth")
    with pytest.raises(Refusal, match=r"could run code|holds no state dict"):
        weight_files.read("saved.pth")
    assert not (tmp_path / "ran").exists()


def test_a_whole_pickled_model_is_refused_with_the_cure():
    torch.save(LeNet(1, 10), "saved.pth")
    with pytest.raises(Refusal, match=r"torch\.save\(model\.state_dict"):
        weight_files.read("saved.pth")


def test_start_from_trains_on_and_gives_other_classes_a_new_head():
    state = LeNet(1, 7).state_dict()
    torch.save({"model": state}, "seven.pth")
    found = run("run", *DIGITS, "start_from=seven.pth", "optimizer.lr=1e-4")
    moved = load_file("run/weights.safetensors")["head.0.weight"] - state["head.0.weight"]
    assert 0 < moved.abs().max() < 3e-3
    assert "nothing that fits head.6.weight, head.6.bias" in Path("run/run.log").read_text()
    torch.save({"model": LeNet(1, 7).state_dict()}, "seven.pth")
    again = run("again", *DIGITS, "start_from=seven.pth", "optimizer.lr=1e-4")
    assert again["checkpoints"][0]["key"] != found["checkpoints"][0]["key"]
    Path("seven.pth").unlink()
    assert run("scored", "weights=run")["results"] == found["results"]


@pytest.mark.parametrize("method", ["sngp", "variational"])
def test_a_method_that_changes_the_network_starts_from_a_plain_one(store, method):
    plain = run("plain", store, *DIGITS, "method=baseline")["results"]["test"]["accuracy"]
    found = run("run", *DIGITS, f"method={method}", "start_from=plain", "trainer.epochs=4")
    assert found["results"]["test"]["accuracy"] > plain - 0.1
    assert "start_from" in refused("weights=plain", f"method={method}")


def test_start_from_scores_no_image_that_its_run_has_seen():
    def splits(folder):
        lines = Path(folder, "splits.csv").read_text().splitlines()[1:]
        return dict(line.split(",")[:2] for line in lines)

    write_image_folder(Path("data"), counts=[("", 60)])
    command = ["dataset=image_folder", "dataset.root=data", "model=lenet", "figures=false"]
    run("first", *command, "trainer.epochs=1")
    for number, image in enumerate(patterns(30, seed=9)[0]):
        save(Path(f"data/cat/new {number}.png"), image)
    run("second", *command, "trainer.epochs=1", "start_from=first")
    assert splits("first").items() <= splits("second").items()
    assert list(splits("second").values()).count("train") > 55
    assert read("second/metrics.json")["config"]["optimizer"]["lr"] == "auto"
