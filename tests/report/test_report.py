"""`uqrun-report`."""

import csv
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from commands import ROADS, call, read, run
from generated import write_image_folder

from uqrun.report import intervals

NASTY = "=<b>&_%$x^{$#\\~|"


def report(*paths, figures="none"):
    call("uqrun-report", *paths, "--out", "report", "--figures", figures)
    with open("report/report.csv", encoding="utf-8") as file:
        return [
            row for row in csv.DictReader(file) if row["set"] == "test" and row["metric"] == "nll"
        ]


@pytest.fixture(scope="module")
def original(tmp_path_factory, store):
    folder = tmp_path_factory.mktemp("original")
    run(folder, store, *ROADS, "method=baseline")
    return folder


@pytest.fixture
def variant(original):
    """Writes a copy of one real run with another method, seed and network, and its NLL moved."""

    def write(method, seed, offset=0.0, key=None, change=lambda metrics: None):
        folder = Path(f"runs/{len(list(Path().glob('runs/*')))}")
        shutil.copytree(original, folder)
        metrics, resamples = read(folder / "metrics.json"), dict(np.load(folder / "resamples.npz"))
        metrics["choices"]["method"], metrics["config"]["seed"] = method, seed
        metrics["checkpoints"][0].update(key=key or f"{method} {seed}", weights=key or folder.name)
        metrics["results"]["test"]["nll"] += offset
        resamples["test"]["nll"] += offset
        change(metrics)
        (folder / "metrics.json").write_text(json.dumps(metrics))
        np.savez(folder / "resamples.npz", **resamples)

    return write


def verdicts():
    return {row["method"]: row["verdict"] for row in report("runs")}


def test_marks_need_a_consistent_difference_and_three_seeds(variant):
    for seed in range(3):
        variant("baseline", seed, 0.1 * seed)
        variant("same", seed, 0.1 * seed)
        variant("lower", seed, 0.1 * seed - 0.025)  # inside the spread of seeds, but paired
        variant("tiny", seed, 0.1 * seed - 0.001)
        variant("higher", seed, 0.1 * seed + 0.2 + 0.01 * seed)
        variant("lucky", seed, 0.1 * seed - [0.01, 0.02, 0.3][seed])
    for seed in range(2):
        variant("two", seed, -1.0)
    assert verdicts() == {
        "baseline": "",
        "same": "",
        "lower": "better",
        "tiny": "negligible",
        "higher": "worse",
        "lucky": "",
        "two": "",
    }


def test_one_seed_is_enough_with_a_shared_checkpoint(variant):
    variant("baseline", 0, key="shared")
    variant("sampled", 0, -0.03, key="shared")
    variant("retrained", 0, -0.03)
    assert verdicts() == {"baseline": "", "sampled": "better", "retrained": ""}


@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_the_luck_of_seeds_is_rarely_marked(seeds):
    values = np.random.RandomState(0).normal(size=(seeds, 3000))
    replicates = intervals.replicates_of_mean(
        values, np.repeat(values[..., None], 1000, axis=2), stream=0
    )
    low, high = np.array(intervals.percentile_intervals(replicates)).T
    assert 0.02 < ((low > 0) | (high < 0)).mean() < 0.075


def test_identical_predictions_are_not_marked(store, original):
    run("runs/baseline", *ROADS, "method=baseline", f"weights={original}")
    unspread = ["method=laplace", "method.prior_precision=1e12"]
    run("runs/laplace", *ROADS, *unspread, f"weights={original}")
    report("runs")
    with open("report/report.csv", encoding="utf-8") as file:
        compared = [row for row in csv.DictReader(file) if row["difference_low"]]
    assert len(compared) > 30
    assert {row["verdict"] for row in compared} <= {"", "negligible"}


def test_other_data_or_conventions_never_share_a_ranking(variant):
    variant("baseline", 0)
    variant("a", 0, change=lambda metrics: metrics["results"]["test"].update(fingerprint="other"))
    variant("b", 0, change=lambda metrics: metrics["conventions"].update(ece_bins=10))
    variant("c", 0, change=lambda metrics: metrics["conventions"].update(masks="stratified"))
    rows = report("runs")
    assert {row["method"]: row["baseline"] for row in rows} == {
        "baseline": "",
        "a": "",
        "b": "",
        "c": "baseline",
    }
    assert len({row["study"] for row in rows}) == 3


def test_rows_are_named_by_what_differs_and_meet_their_own_baseline(variant):
    for method in "baseline", "tta":
        for lr in 0.1, 0.2:
            variant(
                method,
                0,
                change=lambda metrics, lr=lr: metrics["config"]["optimizer"].update(lr=lr),
            )
    assert [(row["method"], row["baseline"]) for row in report("runs")][2:] == [
        (f"tta optimizer.lr={lr}", f"baseline optimizer.lr={lr}") for lr in (0.1, 0.2)
    ]


def test_runs_that_do_not_count_are_listed(variant, refusal):
    refusal("model.dropout=7", "hydra.run.dir=failed")
    assert "model.dropout=7" in refusal("failed", "--out", "report", command="uqrun-report")
    for method in "baseline", "baseline", "cut", "bare":
        variant(method, 0)
    Path("runs/2/metrics.json").write_text('{"schema')
    shutil.rmtree("runs/3/images")
    for file in Path("runs/3").glob("[!m.]*"):
        file.unlink()
    call("uqrun-report", "runs", "failed", "runs/1", "--out", "report")
    listed = Path("report/report.md").read_text().partition("not counted")[2]
    assert [part in listed for part in ("model.dropout=7", "a later run", "damaged", "runs/3")] == [
        True
    ] * 3 + [False]


@pytest.fixture(scope="module")
def nasty(tmp_path_factory):
    """A report, with all its figures, on runs whose classes and settings look like markup."""
    root = tmp_path_factory.mktemp("nasty")
    write_image_folder(root / "data", (NASTY, "_hidden", "$a$ \\frac{"))
    command = (
        "dataset=image_folder",
        f"dataset.root={root}/data",
        "model=lenet",
        "trainer.epochs=1",
        f"output_dir={root}",
    )
    run(root / "a", *command, "method=baseline", "figures=pdf", "shifts=[rotate]", "severities=[2]")
    shutil.copy(root / "a/weights.safetensors", root / f"{NASTY}.safetensors")
    metrics = run(root / "b", *command, f"weights='{root / NASTY}.safetensors'", "figures=false")
    metrics["choices"]["method"] = "=SUM(1)"
    (root / "b/metrics.json").write_text(json.dumps(metrics))
    call("uqrun-report", root, "--out", root / "report", "--figures", "pdf")
    return root


def test_names_stay_text(nasty):
    page = (nasty / "report/report.html").read_text(encoding="utf-8")
    assert "<b>" not in page
    assert "&lt;b&gt;&amp;_%$" in page
    with open(nasty / "report/report.csv", encoding="utf-8") as file:
        assert any(
            row["method"].startswith("'=SUM(1)") and NASTY in row["method"]
            for row in csv.DictReader(file)
        )
    assert "\\<b\\>" in (nasty / "report/report.md").read_text(encoding="utf-8")
    names = {
        "reliability",
        "risk_coverage",
        "shifts",
        "confusion",
        "training",
        "examples_test",
        "rotated",
    }
    assert {path.stem for path in nasty.glob("a/figures/*.pdf")} == names


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")),
    reason="needs pdflatex and pdftotext",
)
def test_the_latex_table_compiles_and_pdf_figures_keep_their_text(nasty):
    call("uqrun-report", nasty, "--out", "own", "--figures", "none", "--name", "baseline", "é猫")
    shutil.copy("own/report.tex", "table.tex")
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    Path("paper.tex").write_text(preamble + r"\begin{document}\input{table}\end{document}")
    subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"], check=True
    )
    text = subprocess.check_output(["pdftotext", "paper.pdf", "-"], text=True)
    assert "=<b>&" in text
    assert "U+732B" in text
    assert NASTY in subprocess.check_output(
        ["pdftotext", nasty / "report/figures/1/per_class.pdf", "-"], text=True
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@pytest.mark.parametrize("width", [1280, 375])
def test_the_page_in_a_browser(nasty, width):
    from playwright.sync_api import sync_playwright

    shutil.copy(nasty / "report/report.html", "alone.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": width, "height": 800})
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(f"file://{os.getcwd()}/alone.html")
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(
            "document.images.length > 4 && [...document.images].every(image => image.naturalWidth)"
        )
        assert NASTY in page.inner_text("table")


def test_a_segmentation_run_draws_its_pictures(store):
    run("run", store, *ROADS, "figures=true")
    names = {
        "reliability",
        "risk_coverage",
        "detection_ood",
        "per_class",
        "training",
        "examples_test",
        "examples_ood",
        "worst_test",
        "worst_ood",
    }
    assert {path.stem for path in Path("run/figures").iterdir()} == names
