"""A run folder is data: it names no code to run unless the user allows it."""

import json
from pathlib import Path

import pytest
from commands import DIGITS, call, read, refused, run
from generated import patterns, save

PREDICT = ["run", "a.png", "--out", "out"]


@pytest.fixture(autouse=True)
def an_image():
    save(Path("a.png"), patterns(1, seed=0)[0][0])


def rewrite_config(change):
    metrics = read("run/metrics.json")
    change(metrics["config"])
    Path("run/metrics.json").write_text(json.dumps(metrics))


@pytest.mark.parametrize("group", ["method", "model", "loss", "calibration", "conformal"])
def test_a_target_in_the_folder_is_not_called(store, group):
    run("run", store, *DIGITS, "method=baseline")
    rewrite_config(lambda config: config.update({group: {"_target_": "os.mkdir", "path": "made"}}))
    assert f"os.mkdir as its {group}" in refused(*PREDICT, command="uqrun-predict")
    assert f"os.mkdir as its {group}" in refused("weights=run")
    assert not Path("made").exists()


def test_a_folder_cannot_trust_itself_nor_import_a_module_nor_call_a_resolver(store, monkeypatch):
    Path("marking.py").write_text("open('made', 'w').close()\n")
    monkeypatch.setenv("MY_SETTING", "private")
    run("run", store, *DIGITS, "method=baseline")

    def change(config):
        config["trust_code"] = True
        config["dataset"]["_target_"] = "marking.Reader"

    rewrite_config(change)
    assert "trust_code=true" in refused("weights=run")
    assert not Path("made").exists()

    run("run", store, *DIGITS, "method=baseline")
    rewrite_config(lambda config: config["loss"].update(class_weights="${oc.env:MY_SETTING}"))
    assert "private" not in refused("weights=run")


def test_a_part_of_another_kind_is_not_uqruns_own_either(store):
    run("run", store, *DIGITS, "method=baseline")
    rewrite_config(lambda config: config["method"].update(_target_=config["model"]["_target_"]))
    assert "as its method" in refused(*PREDICT, command="uqrun-predict")


def test_a_users_model_runs_once_it_is_allowed_or_typed(store):
    model = ["model=custom", "model._target_=plugins.Plain"]
    first = run("run", store, *DIGITS, *model, "method=baseline")
    assert "--trust-code" in refused(*PREDICT, command="uqrun-predict")
    assert "trust_code=true" in refused("weights=run")
    call("uqrun-predict", *PREDICT, "--trust-code")
    assert run("allowed", "weights=run", "trust_code=true")["results"] == first["results"]
    assert run("typed", "weights=run", *model)["results"] == first["results"]
