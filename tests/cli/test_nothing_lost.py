"""No command overwrites a result, and none that is cut short loses its work."""

import csv
import os
import signal
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from commands import DIGITS, ROADS, call, read, refused, run
from generated import patterns, save, scene, write_mask_folder
from PIL import Image
from processes import TRIPWIRE, Job, Process


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def table():
    with open("out/predictions.csv", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def segmenter(store):
    run("run", store, *ROADS, "method=baseline")
    save(Path("new/a.png"), scene(0)[0])


def predict(*arguments):
    call("uqrun-predict", "run", "new", "--out", "out", "--no-pictures", *arguments)


def test_predicting_keeps_the_users_files_and_earlier_results(segmenter):
    Path("out").mkdir()
    Path("out/a_label.png").write_bytes(b"drawn by hand")
    predict("--risk", "1")
    earlier = set(contents("out").values())
    save(Path("new/a.png"), scene(1)[0])
    predict()
    assert earlier | {b"drawn by hand"} <= set(contents("out").values())
    assert len(table()) == 1


def test_two_runs_at_once_on_one_folder_both_keep_their_results():
    jobs = [Job(*TRIPWIRE, "hydra.run.dir=run", f"seed={seed}", PAUSE=0.1) for seed in range(2)]
    for job in jobs:
        job.succeed()
    seeds = [read(path)["config"]["seed"] for path in Path("run").rglob("metrics.json")]
    assert sorted(seeds) == [0, 1]


@pytest.mark.parametrize(
    "typo", ["optimizer.lr=fast", "model.widht=4", "weights=nowhere", "dataset.crop=[99,99]"]
)
def test_a_refused_command_changes_nothing(segmenter, typo):
    before = contents("run")
    refused(*ROADS, typo, "hydra.run.dir=run")
    assert contents("run") == before


def test_a_run_may_take_the_weights_of_the_folder_that_it_writes_to(segmenter):
    first = read("run/metrics.json")
    assert run("run", "weights=run")["results"] == first["results"]
    assert [read(path) for path in Path("run/.earlier").rglob("metrics.json")] == [first]


def test_a_closed_terminal_saves_the_training():
    assert Job(*TRIPWIRE, TRIP="SIGHUP@5").wait() == 128 + signal.SIGHUP
    assert "Resuming at step 5," in Job(*TRIPWIRE).succeed()


def test_a_stopped_prediction_lists_what_it_finished(segmenter):
    for number in range(2000):
        os.link("new/a.png", f"new/{number}.png")
    process = Process(predict)
    while not any(Path("out").glob("*_label.png")) and process.process.is_alive():
        time.sleep(0.01)
    os.kill(process.process.pid, signal.SIGTERM)
    assert process.wait() == 128 + signal.SIGTERM
    assert 0 < len(table()) == len(list(Path("out").glob("*_label.png"))) < 2000


def test_a_very_long_name_is_predicted_like_any_other(segmenter):
    for ending in "12":
        save(Path("new", "é" * 120 + f"{ending}.png"), scene(1)[0])
    predict()
    assert len({line["output"] for line in table()}) == 3
    assert all(Path("out", f"{line['output']}.npz").exists() for line in table())


@pytest.mark.parametrize("name", ["curves.json", "resamples.npz", "examples.npz", "history.jsonl"])
def test_a_truncated_file_costs_a_report_only_what_it_held(segmenter, name):
    os.truncate(f"run/{name}", 50)
    call("uqrun-report", "run", "--out", "report")
    nll = read("run/metrics.json")["results"]["test"]["nll"]
    assert f"{nll:.4f}" in Path("report/report.md").read_text("utf-8")


@pytest.mark.parametrize("name", ["images", "labels", "index.npz"])
def test_a_damaged_cache_is_decoded_again(name):
    command = [*DIGITS, "method=baseline", "cache_dir=cache", "retrain=true"]
    first = run("first", *command)
    for path in Path("cache").glob(f"*/{name}"):
        content = path.read_bytes()
        half = len(content) // 2
        path.write_bytes(content[:half] + bytes(0 if name == "index.npz" else len(content) - half))
    assert run("second", *command)["results"] == first["results"]


def test_a_large_photo_takes_little_disk_and_memory():
    write_mask_folder(Path("data"), counts=(("train", 20), ("test", 2)))
    masks = ["dataset=mask_folder", "dataset.root=data", "dataset.classes=150", "model.width=4"]
    run(
        "run", *masks, "method=baseline", "conformal=threshold", "trainer.epochs=1", "figures=false"
    )
    size = (1500, 2000)
    save(Path("new/a.jpg"), Image.fromarray(patterns(1, seed=0)[0][0]).resize(size[::-1]))
    tracemalloc.start()
    predict()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    pixels = size[0] * size[1]
    assert peak < 60 * pixels  # its sets alone are 150 bytes to a pixel
    assert sum(map(len, contents("out").values())) < pixels
    assert np.load("out/a.npz")["label"].shape == size
