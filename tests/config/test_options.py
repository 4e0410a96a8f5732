"""Every option, and the mistakes that users make in choosing them."""

import re
from pathlib import Path

import pytest
from commands import ROADS, ROOT, options, run
from omegaconf import OmegaConf
from parts import composed

from uqrun.cli.run import resolved
from uqrun.config import registry
from uqrun.config.plan import make_plan
from uqrun.errors import Refusal
from uqrun.report.columns import flatten
from uqrun.storage import migrations

GROUPS = [
    "dataset",
    "model",
    "method",
    "loss",
    "optimizer",
    "trainer",
    "calibration",
    "conformal",
    "experiment",
]


@pytest.mark.parametrize(
    "choice", [f"{group}={option}" for group in GROUPS for option in options(group)]
)
def test_every_option_passes_its_own_checks(choice):
    if "folder" in choice or "manifest" in choice or "coco" in choice or "custom" in choice:
        with pytest.raises(Refusal, match="must be set"):
            resolved(composed(choice))
        return
    cfg = composed(choice, *["model.description='{}'"] * (choice == "model=transformers"))
    assert make_plan(resolved(cfg), "launch").training.epochs_for(100) > 0
    readers = "".join(path.read_text() for path in (ROOT / "conf").rglob("*.yaml"))
    assert all(
        f"suggested.{key}," in readers for key, _ in flatten(OmegaConf.to_container(cfg.suggested))
    )


def test_the_command_line_wins_and_nothing_leaks():
    cfg = composed(
        "experiment=mnist_mc_dropout",
        "optimizer=adamw",
        "method=baseline",
        "model=lenet",
        "trainer=cpu",
    )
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
        (
            "method=baseline method._target_=plugins.Pixelwise "
            "+method.in_channels=1 +method.num_classes=2",
            "subclass",
        ),
    ],
)
def test_mistakes_are_refused_before_any_data_is_read(refusal, tmp_path, overrides, message):
    said = refusal(*overrides.split(), "cache_dir=cache")
    assert message in said
    assert len(said.splitlines()) <= 2
    assert not (tmp_path / "cache").exists()


def test_every_built_in_target_has_a_stable_id_that_leads_to_it():
    text = "".join(path.read_text() for path in (ROOT / "conf").glob("*/*.yaml"))
    assert set(re.findall(r"_target_: (uqrun\S+)", text)) == set(registry.PATHS.values()) - set(
        registry.PARTS["scores"].values()
    )
    assert set(migrations.SCHEMA_1_TARGETS.values()) <= set(registry.PATHS)


def test_a_run_stores_no_import_path_of_uqruns():
    run("run", *ROADS, "trainer.epochs=0", "calibration=vector", "conformal=aps")
    assert "uqrun." not in Path("run/metrics.json").read_text()
