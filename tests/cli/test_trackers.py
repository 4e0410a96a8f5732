"""`trackers` and `extra_metrics`."""

import json
from pathlib import Path

import pytest
from commands import DIGITS, ROADS, TASKS, call, refused, run, saved
from generated import write_image_folder
from processes import Job, ranks
from sklearn import metrics

KAPPA = "+extra_metrics.kappa._target_=torchmetrics.CohenKappa"


def test_mlflow_gets_the_settings_the_curves_and_the_results(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    write_image_folder(Path("data"), names=("cat (tabby)", "dog?"))
    command = ["dataset=image_folder", "dataset.root=data", "model=lenet", "trainer.epochs=2"]
    found = run("run", *command, "figures=false", "trackers=[mlflow]")
    import mlflow

    (logged,) = mlflow.search_runs(experiment_names=["uqrun"], output_format="list")
    assert (logged.info.status, logged.data.params["trainer.epochs"]) == ("FINISHED", "2")
    assert logged.data.metrics["results/test/nll"] == found["results"]["test"]["nll"]
    curve = mlflow.MlflowClient().get_metric_history(logged.info.run_id, "network_0/val_nll")
    assert [point.step for point in curve] == [1, 2]


def test_wandb_gets_them_offline(store):
    quiet = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    places = {f"WANDB_{name}_DIR": Path.cwd() for name in ("CACHE", "CONFIG", "DATA")}
    said = Job(store, *DIGITS, "trackers=[wandb]", **quiet, **places).succeed()
    assert "goes on without" not in said
    (record,) = Path("wandb").glob("offline-run-*/*.wandb")
    for name in b"network_0/val_nll", b"results/test/nll", b"batch_size":
        assert name in record.read_bytes()


def test_a_tracker_that_fails_costs_the_run_nothing(store, monkeypatch):
    def fail(*_):
        raise ConnectionError("the server is down")

    monkeypatch.setattr("uqrun.cli.trackers.TensorBoard.add", fail)
    assert run("run", store, *DIGITS, "tensorboard=true")["results"]["test"]["accuracy"] > 0.5
    assert Path("run/run.log").read_text().count("the server is down") == 1


@pytest.mark.gpu
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_extra_metrics_see_the_known_labels(task):
    by_class = "+extra_metrics.f1={_target_:torchmetrics.F1Score,average:none}"
    found = run("run", *TASKS[task], KAPPA, by_class, "save_predictions=true", "optimizer.lr=0.03")
    name = "ood" if task == "segmentation" else "test"
    arrays = saved("run", name)
    known = arrays["labels"] >= 0
    pairs = arrays["labels"][known], arrays["probs"].argmax(1)[known]
    extra = found["results"][name]["extra"]
    assert extra["kappa"] == pytest.approx(metrics.cohen_kappa_score(*pairs), abs=1e-5)
    assert list(extra["f1"]) == list(found["task"]["classes"])
    assert run("again", "weights=run")["results"][name]["extra"] == extra
    call("uqrun-report", "run", "--out", "report", "--figures", "none")
    assert "extra.kappa" in Path("report/report.csv").read_text()


def test_ranks_join_their_extra_metrics(store):
    alone = run("alone", store, *DIGITS, KAPPA, "trainer.eval_batch_size=30")
    ranks(2, "weights=alone", "hydra.run.dir=run")
    together = json.loads(Path("run/metrics.json").read_text())
    assert together["results"]["test"]["extra"] == alone["results"]["test"]["extra"]


def test_a_metric_that_cannot_work_is_refused_before_the_training():
    said = refused(*ROADS, "+extra_metrics.error._target_=torchmetrics.MeanSquaredError")
    assert "extra_metrics.error fails on probabilities [n, 6] and labels [n]" in said
    assert not Path("outputs/checkpoints").exists()


def test_a_runs_folder_cannot_name_any_code_as_a_metric(store):
    found = run("run", store, *DIGITS)
    found["config"]["extra_metrics"] = {"x": {"_target_": "os.mkdir", "path": "ran"}}
    Path("run/metrics.json").write_text(json.dumps(found))
    assert "trust_code=true" in refused("weights=run")
    assert not Path("ran").exists()
