"""The report's opening sentences, its tables of unknowns and of classes, and users' choices."""

import json
import shutil
from pathlib import Path

import pytest
from commands import DIGITS, call, refused, run

from uqrun.report.columns import column


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Under TTA's largest moves, the same network is plainly worse."""
    folder = tmp_path_factory.mktemp("findings")
    command = [*DIGITS, f"output_dir={folder}", "trainer.epochs=4"]
    run(folder / "baseline", *command, "method=baseline")
    run(folder / "laplace", *command, "method=laplace", "method.prior_precision=1e7")
    run(folder / "tta", *command, "method=tta", "method.shift=0.5", "method.scale=0.5")
    return folder


def report(*arguments):
    call("uqrun-report", *arguments, "--out", "report", "--figures", "none")
    return Path("report/report.md").read_text("utf-8").replace("\\", "")


def sentence(text, topic):
    return next(line for line in text.splitlines() if line.startswith(f"- {topic}"))


def test_it_opens_with_the_best_method_its_lead_and_its_cost(runs):
    text = report(runs)
    assert text.splitlines()[2].startswith("- Accuracy")
    calibration = sentence(text, "Calibration")
    assert "is best, with an ECE of" in calibration
    assert "points better than tta, at little or no further cost" in calibration
    assert "not clearly ahead of" in calibration
    assert "has the highest AUPR" in sentence(text, "Finding unknowns in ood")
    assert "is best" in Path("report/report.html").read_text("utf-8")


def test_it_says_so_when_nothing_separates_them(runs):
    text = report(runs / "baseline", runs / "laplace")
    assert "nothing separates" in sentence(text, "Accuracy")
    assert "nothing separates" in sentence(text, "Calibration")
    assert not {"▲", "▼"} & set("".join(line for line in text.splitlines() if "|" in line))


def edited_copy(source, target, edit):
    shutil.copytree(source, target)
    metrics = json.loads(Path(target, "metrics.json").read_text())
    edit(metrics)
    Path(target, "metrics.json").write_text(json.dumps(metrics))


def of_another_network(metrics):
    metrics["checkpoints"][0] |= {"key": "other", "weights": "other"}


def test_a_leader_that_may_be_lucky_does_not_hide_a_marked_difference(runs):
    def lucky(metrics):
        of_another_network(metrics)
        metrics["choices"]["method"] = "lucky"
        metrics["results"]["test"]["ece"] = 0

    edited_copy(runs / "baseline", "lucky", lucky)
    calibration = sentence(report(runs, "lucky"), "Calibration")
    assert "tta is worse than baseline" in calibration
    assert "lucky leads, but it takes three seeds" in calibration


def test_a_row_shows_the_promise_that_holds_for_all_its_seeds(runs):
    def laxer(metrics):
        of_another_network(metrics)
        metrics["config"]["seed"] = 1
        metrics["results"]["test"]["abstention"]["promised"] = 0.77
        metrics["decisions"]["notes"].append("a note of its own")

    edited_copy(runs / "baseline", "laxer", laxer)
    text = report(runs, "laxer")
    assert "| baseline | 2 | 77.00 |" in text
    assert "in a run of baseline, a note of its own" in text


@pytest.mark.parametrize(
    ("metric", "difference", "other", "negligible"),
    [
        ("nll", 0.002, 0.68, True),
        ("accuracy", 0.001, 0.995, False),
        ("accuracy", 0.001, 0.76, True),
    ],
)
def test_what_is_tiny_depends_on_what_is_left_to_gain(metric, difference, other, negligible):
    assert column(metric).is_negligible(difference, other) == negligible


def test_tables_give_each_scores_three_metrics_and_each_class(runs):
    text = report(runs / "baseline")
    assert "| Method | Score | Seeds | AUROC (%) | AUPR (%) | FPR95 (%) |" in text
    assert all(f"| baseline | {score} | 1 |" in text for score in ("entropy", "energy", "combined"))
    assert "Recall (%) by class" in text
    assert "mIoU" not in text
    assert "± 0.00 " not in text.partition("Recall (%) by class")[2].partition("##")[0]


def test_the_caption_of_a_set_gives_its_own_size(runs):
    shutil.copytree(runs / "baseline", "run")
    metrics = json.loads(Path("run/metrics.json").read_text())
    metrics["results"]["ood"]["images"] = 21
    Path("run/metrics.json").write_text(json.dumps(metrics))
    (caption,) = (line for line in report("run").splitlines() if "finding unknowns," in line)
    assert "21 images" in caption
    assert "100 images" not in caption


def test_users_choose_metrics_scores_and_names(runs):
    chosen = ["--metrics", "f1,ece,aupr", "--scores", "entropy,combined", "--by-class", "precision"]
    text = report(runs, *chosen, "--name", "tta", "Ours & more")
    assert "| Method | Seeds | Mean F1 (%) | ECE (%) | Train" in text
    assert "| Method | Score | Seeds | AUPR (%) |" in text
    assert "| Ours & more | combined |" in text
    assert "Precision (%) by class" in text
    assert "energy" not in text
    assert r"Ours \& more" in Path("report/report.tex").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--metrics", "acuracy"], "Did you mean accuracy?"),
        (["--metrics", "miou"], "these runs have no miou"),
        (["--scores", "knn"], "these runs have no knn"),
        (["--name", "tt", "x"], "Did you mean tta?"),
        (["--name", "tta", "baseline"], "the same name"),
    ],
)
def test_a_wrong_choice_is_named(runs, arguments, message):
    assert message in refused(runs, *arguments, "--out", "report", command="uqrun-report")
