"""A new method, score, metric or reader reaches every output with no edit to a loop."""

import csv
import json
from pathlib import Path

import extensions
import numpy as np
import pytest
import torch
from commands import DIGITS, TASKS, call, run, saved
from generated import save, write_image_folder, write_mask_folder
from processes import ranks
from safetensors.torch import load_file

from uqrun import metrics
from uqrun.methods.baseline import Baseline
from uqrun.predict import load

WITH_GAIN = ["method=baseline", "method._target_=extensions.WithGain", "optimizer.lr=0.1"]


def reported_metrics(folder):
    call("uqrun-report", folder, "--out", "report", "--figures", "none")
    with open("report/report.csv", encoding="utf-8") as file:
        return {line["metric"]: line for line in csv.DictReader(file)}


@pytest.mark.gpu
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_a_method_may_change_the_network_and_its_training(task):
    gains = []
    for target in (0.8, 1.2):
        found = run("run", *TASKS[task], *WITH_GAIN, f"+method.target={target}")
        assert not found["checkpoints"][0]["reused"]
        stored = load_file("run/weights.safetensors")
        assert stored["images_seen"] == {"segmentation": 24, "classification": 360}[task]
        gains.append(float(stored["gain"]))
    assert gains[0] < 0.95 < 1.05 < gains[1]
    write_image_folder(Path("new"))
    assert len(list(load("run", trust_code=True).predict("new/test"))) == 12


def test_a_penalty_counts_once_over_all_ranks():
    command = [*TASKS["segmentation"][:2], "model=custom", "model._target_=plugins.Pixelwise"]
    command += [*WITH_GAIN, "+method.target=1.2", "optimizer=sgd", "optimizer.lr=1e-3"]
    command += ["dataset.flip=false", "trainer.epochs=1", "figures=false"]
    run("alone", *command)
    ranks(2, *command, "hydra.run.dir=run")
    alone, together = (
        load_file(f"{name}/weights.safetensors")["gain"] for name in ("alone", "run")
    )
    assert float(together) == pytest.approx(float(alone), abs=1e-5)
    assert alone > 1.01


def test_a_family_of_metrics_appears_everywhere(monkeypatch, capsys):
    families = [*metrics.FAMILIES, extensions.MeanConfidence]
    monkeypatch.setattr("uqrun.evaluation.set_metrics.FAMILIES", families)
    test = run("run", *DIGITS, "save_predictions=true")["results"]["test"]
    assert test["mean_confidence"] == pytest.approx(saved("run")["probs"].max(1).mean())
    low, high = test["intervals"]["mean_confidence"]
    assert low < test["mean_confidence"] < high
    assert "mean_confidence" in capsys.readouterr().out
    assert reported_metrics("run")["mean_confidence"]["low"]


def test_a_reader_gets_splits_a_cache_and_the_common_settings():
    Path("mine/dataset").mkdir(parents=True)
    Path("mine/dataset/dark_and_light.yaml").write_text(
        "defaults: [/dataset_defaults@_here_, _self_]\n"
        "_target_: extensions.DarkAndLight\ncount: 100\nsize: [16, 16]\n"
    )
    command = ["--config-dir=mine", "dataset=dark_and_light", "model=lenet", "figures=false"]
    test = run("run", *command, "dataset.test_share=0.3")["results"]["test"]
    assert (test["images"], test["accuracy"]) == (30, 1)


def test_a_set_is_not_taken_for_a_shift_by_its_name():
    found = run("run", *DIGITS, "trainer.epochs=0")
    for section in ("results", "roles"):
        found[section]["site_1"] = found[section].pop("ood")
    Path("run/metrics.json").write_text(json.dumps(found))
    reported_metrics("run")
    assert ": site_1" in Path("report/report.md").read_text("utf-8").replace("\\", "")


def test_a_method_draws_other_numbers_after_each_network(monkeypatch):
    drawn = []

    def fit(_method, trainer):
        for _ in range(3):
            trainer.network()
            drawn.append(float(torch.rand(())))
        return {}

    monkeypatch.setattr(Baseline, "fit", fit)
    for folder in ("trained", "reused"):
        run(folder, *DIGITS, "method=baseline")
    assert len(set(drawn)) == 3
    assert drawn[:3] == drawn[3:]


def test_a_set_without_any_label_has_null_results():
    write_mask_folder(Path("data"), [("train", 12), ("test", 2), ("ood", 2)])
    for path in Path("data/ood/masks").iterdir():
        save(path, np.full((12, 16), 255, np.uint8))
    data = ["dataset=mask_folder", "dataset.root=data", "dataset.classes=3", "model.width=2"]
    found = run("run", *data, "trainer.epochs=0", "figures=false")
    assert found["results"]["ood"]["accuracy"] is None
