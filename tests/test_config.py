import subprocess
import sys

import numpy as np
import pytest
from helpers import DIGITS, QUICK, ROADS, ROOT, TASKS, call, options, read, run
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

from uqrun import cli, config
from uqrun.report.columns import flatten

GROUPS = ["dataset", "model", "method", "loss", "optimizer", "trainer", "calibration", "conformal", "experiment"]


def composed(*overrides, **options):
    cli.register_resolvers()
    with initialize_config_module("uqrun.conf", version_base="1.3"):
        return compose("config", list(overrides), **options)


@pytest.mark.parametrize("choice", [f"{group}={option}" for group in GROUPS for option in options(group)])
def test_every_option_passes_its_own_checks(choice):
    if "folder" in choice or "custom" in choice:
        with pytest.raises(cli.Refusal, match="must be set"):
            cli.resolved(composed(choice))
        return
    cfg = composed(choice)
    assert config.plan(cli.resolved(cfg)).training.epochs > 0
    readers = "".join(path.read_text() for path in (ROOT / "conf").glob("*/*.yaml"))
    assert all(f"suggested.{key}," in readers for key, _ in flatten(OmegaConf.to_container(cfg.suggested)))


def test_the_command_line_wins_and_nothing_leaks():
    cfg = composed("experiment=mnist_mc_dropout", "optimizer=adamw", "method=baseline", "model=lenet", "trainer=cpu")
    assert "momentum" not in cfg.optimizer
    assert "masks" not in cfg.method
    assert (cfg.model.batch_norm, cfg.trainer.batch_size) == (True, 64)
    assert composed("dataset=mnist", "optimizer=sgd").optimizer.lr == 0.05
    assert composed("experiment=mnist_dec", "optimizer.lr=0.5").optimizer.lr == 0.5
    assert composed("experiment=mnist_dec").loss.kl_weight == 0.01
    assert "CrossEntropy" in composed("experiment=mnist_dec", "method=baseline").loss._target_


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("method=mc_droput", "Did you mean mc_dropout?"),
        ("metod=dec", "metod is not a setting of the chosen options. Did you mean method?"),
        ("trainer.epoch=3", "Did you mean epochs?"),
        ("+trainer.epoch=3", "trainer.epoch is not a setting. Did you mean epochs?"),
        ("+sede=3", "Did you mean seed?"),
        ("trainer.epochs=many", "trainer.epochs"),
        ("trainer.epochs=true", "valid integer"),
        ("trainer.batch_size=0", "greater than 0"),
        ("trainer.device=tpu", "trainer.device"),
        ("trainer.device=cuda:99", "trainer=cpu"),
        ("trainer.distributed=maybe", "trainer.distributed"),
        ("model.dropout=1.5", "model.dropout=1.5 is not allowed: it should be less than 1"),
        ("optimizer.lr=nan", "optimizer.lr"),
        ("optimizer.schedule=linear", "'cosine'"),
        ("num_estimators=1000000", "4096"),
        ("+method.num_estimators=3", "top level"),
        ("dataset.size=[100000,100000]", "limit"),
        ("dataset.size=64", "dataset.size"),
        ("dataset.crop=[500,500]", "dataset.crop"),
        ("shifts=[noize]", "Did you mean noise?"),
        ("severities=[6]", "severities"),
        ("shifts=[fog] severities=[]", "severities"),
        ("seed=0,1", "-m"),
        ("data_dir=a(b)c", "inner quotes"),
        ("conformal=aps conformal.alpha=10", "conformal.alpha"),
        ("model.dropout=0", "Set model.dropout above 0"),
        ("method=mcbn model.batch_norm=false", "model.batch_norm=true"),
        ("method=dec loss=cross_entropy", "loss=dec"),
        ("method=laplace loss=dec", "logits"),
        ("method=ensemble member=1", "member"),
        ("method=ensemble weights=a.pth", "weights=[A,B,...]"),
        ("weights=[a,b]", "method=ensemble"),
        ("weights=absent.pth", "no file absent.pth"),
        ("model=cnn", "segmentation model"),
        ("dataset=mnist model=unet", "classification model"),
        ("dataset=mnist loss=dice", "segmentation"),
        ("model=custom", "model._target_ must be set"),
        ("model=custom model._target_=no.such.Net", "No module named"),
        ("model=timm model.name=resnett18", "Did you mean resnet18?"),
        ("method=baseline method._target_=plugins.Pixelwise +method.in_channels=1 +method.num_classes=2", "subclass"),
    ],
)
def test_mistakes_are_refused_before_any_data_is_read(refusal, tmp_path, overrides, message):
    said = refusal(*overrides.split(), "cache_dir=cache")
    assert message in said
    assert len(said.splitlines()) <= 2
    assert not (tmp_path / "cache").exists()


def test_mcbn_refuses_a_small_training_set_before_training(refusal, tmp_path):
    assert "method.mc_batch_size=32" in refusal(*ROADS, "method=mcbn")
    assert not (tmp_path / "outputs/checkpoints").exists()


def test_a_batch_too_small_for_batch_norm_names_the_remedy(refusal):
    assert "raise trainer.batch_size" in refusal(*ROADS, "trainer.batch_size=1", "dataset.size=[16,16]")


def test_a_loss_that_turns_non_finite_stops_the_run(refusal):
    said = refusal(
        *DIGITS, "method=baseline", "model=custom", "model._target_=plugins.Overflowing", "hydra.run.dir=run"
    )
    assert "optimizer.lr" in said
    assert read("run/status.json")["state"] == "failed"


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("method", options("method"))
def test_every_method_runs_on_both_tasks(task, method):
    metrics = run("run", *TASKS[task], f"method={method}", *QUICK.get(method, []), "num_estimators=3")
    test = metrics["results"]["test"]
    assert test["intervals"]["nll"][0] < test["nll"] < test["intervals"]["nll"][1]
    assert test["mutual_information"] is None if method == "baseline" else test["mutual_information"] > 0
    assert ("energy" in metrics["results"]["ood"]["detection"]) == (method == "baseline")
    assert read("run/status.json")["state"] == "finished"


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("method", ["mc_dropout", "dec"])
def test_every_calibrator_and_conformal_option_composes(store, task, method):
    for calibration, conformal in zip(options("calibration") * 2, options("conformal")):
        choices = f"method={method}", f"calibration={calibration}", f"conformal={conformal}", "conformal.alpha=0.4"
        metrics = run("run", store, *TASKS[task], *choices)
        assert ("uncalibrated" in metrics) == (calibration != "none")
        assert ("conformal" in metrics["results"]["test"]) == (conformal != "none")


@pytest.mark.parametrize(
    "overrides",
    [
        "loss=dice",
        "loss=focal loss.class_weights=enet",
        "optimizer=sgd optimizer.schedule=step optimizer.step_epochs=2",
        "optimizer=adamw optimizer.schedule=cosine",
        "dataset.crop=[12,16] dataset.rotate=20 dataset.zoom=0.2 dataset.shift=1",
        "trainer.precision=bf16",
        "trainer.precision=fp16 optimizer=sgd",
    ],
)
def test_training_learns(overrides):
    simple = "model=custom", "model._target_=plugins.Pixelwise", "method=baseline", "optimizer.lr=0.1"
    run("run", *ROADS[:2], "figures=false", "trainer.epochs=4", *simple, *overrides.split())
    with open("run/history.jsonl") as file:
        losses = [OmegaConf.create(line).loss for line in file]
    assert len(losses) == 4
    assert losses[-1] < 0.95 * losses[0]


def test_the_best_epoch_is_kept(tmp_path):
    metrics = run(
        "run", *DIGITS, "method=baseline", "trainer.epochs=6", "optimizer.schedule=constant", "optimizer.lr=0.1"
    )
    nlls = [OmegaConf.create(line).val_nll for line in (tmp_path / "run/history.jsonl").read_text().splitlines()]
    assert metrics["validation"]["nll"] == pytest.approx(min(nlls), abs=1e-5)


def test_mixed_precision_stays_near_float32(store):
    exact = run("exact", store, *DIGITS, "method=baseline")["results"]["test"]
    mixed = run("mixed", *DIGITS, "method=baseline", "weights=exact", "trainer.precision=bf16")["results"]["test"]
    assert 0 < abs(mixed["nll"] - exact["nll"]) < 0.002


def test_tensorboard_gets_curves_and_results(store):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    metrics = run("run", store, *DIGITS, "tensorboard=true")
    events = EventAccumulator("run/tensorboard").Reload()
    assert len(events.Tensors("network_0/val_nll")) == 2
    logged = make_ndarray(events.Tensors("results/test/nll")[0].tensor_proto)
    np.testing.assert_allclose(logged, metrics["results"]["test"]["nll"], rtol=1e-6)


PRESET = "# @package _global_\ndefaults:\n  - override /method: baseline\nseed: 7\n"


@pytest.mark.parametrize(
    ("content", "works"),
    [
        (PRESET.encode(), True),
        (PRESET.replace("\n", "\r\n").encode(), True),
        (f"\n{PRESET}".encode(), True),
        (PRESET.encode("utf-8-sig"), False),
        (PRESET.encode("utf-16"), False),
        (f"# Mine\n{PRESET}".encode(), False),
        (f"---\n{PRESET}".encode(), False),
        (PRESET.partition("\n")[2].encode(), False),
        (f"{PRESET}seed: 8\n".encode(), False),
        (PRESET.replace("  ", "\t").encode(), False),
    ],
)
def test_a_users_yaml_works_or_is_refused_by_name(tmp_path, refusal, capsys, content, works):
    (tmp_path / "mine/experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/trial.yaml").write_bytes(content)
    arguments = "--config-dir", "mine", "experiment=trial", "--cfg", "job"
    if works:
        call("uqrun", *arguments)
        assert OmegaConf.create(capsys.readouterr().out).seed == 7
    else:
        assert "trial.yaml" in refusal(*arguments)


def test_a_file_with_a_built_in_name_is_refused(tmp_path, refusal):
    (tmp_path / "mine/model").mkdir(parents=True)
    (tmp_path / "mine/model/cnn.yaml").write_text("dropout: 0.3\n")
    assert "Rename it" in refusal("--config-dir=mine")


@pytest.mark.parametrize("module", ["uqrun.cli", "uqrun.cache", "uqrun.predict", "uqrun.report.cli"])
def test_help_does_not_import_torch(module):
    code = f"import atexit, sys, {module} as m; atexit.register(lambda: print('torch' in sys.modules)); m.main()"
    output = subprocess.check_output([sys.executable, "-c", code, "--help"], text=True)
    assert "uqrun" in output
    assert output.endswith("False\n")
