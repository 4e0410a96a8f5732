"""An image's prediction depends on that image alone."""

import csv
from pathlib import Path

import numpy as np
import pytest
from commands import QUICK, TASKS, call, options, run, saved
from generated import patterns, save

FITTED = ["conformal=aps", "conformal.alpha=0.3", "num_estimators=3", "save_predictions=true"]
CASES = {method: [f"method={method}", *QUICK.get(method, [])] for method in options("method")}
CASES["global generator"] = ["method=baseline", "method._target_=extensions.WithGlobalNoise"]


def predicted(*files):
    call("uqrun-predict", "run", *files, "--out", "out", "--risk", "0.3", "--trust-code")
    with open("out/predictions.csv", encoding="utf-8") as file:
        return {line["file"]: line for line in csv.DictReader(file)}


@pytest.mark.parametrize("case", CASES)
def test_other_files_and_their_order_change_nothing(store, case):
    run("run", store, *TASKS["classification"], *CASES[case], *FITTED)
    files = [Path(f"new/{number:02d}.png") for number in range(41)]
    for path, image in zip(files, patterns(41, seed=9)[0]):
        save(path, image)
    first = predicted(*files[1:])
    for others in predicted(*files), predicted(*reversed(files)), predicted(files[7]):
        for name in first.keys() & others.keys():
            ours, theirs = first[name], others[name]
            assert float(theirs["entropy"]) == pytest.approx(float(ours["entropy"]), abs=1e-5)
            assert [theirs[key] for key in ("label", "set", "decision")] == [
                ours[key] for key in ("label", "set", "decision")
            ]


@pytest.mark.parametrize("task", TASKS)
def test_the_batch_size_changes_nothing_under_a_shift_either(store, task):
    command = [
        store,
        *TASKS[task],
        *CASES["mc_dropout"],
        *FITTED,
        "shifts=[noise]",
        "severities=[3]",
    ]
    for size in 3, 16:
        run(f"by{size}", *command, f"trainer.eval_batch_size={size}")
    for name in "test", "noise_3":
        few, many = saved("by3", name), saved("by16", name)
        np.testing.assert_allclose(few["probs"], many["probs"], atol=1e-5)
        assert (few["sets"] == many["sets"]).mean() > 0.9999


def test_a_network_that_normalises_by_its_batch_is_given_one_image_at_a_time(store):
    model = ["model=custom", "model._target_=plugins.by_batch", "method=baseline"]
    command = [
        store,
        *TASKS["segmentation"][:2],
        *model,
        "trainer.epochs=1",
        "save_predictions=true",
    ]
    for size in 3, 16:
        run(f"by{size}", *command, "figures=false", f"trainer.eval_batch_size={size}")
    np.testing.assert_allclose(saved("by3")["probs"], saved("by16")["probs"], atol=1e-5)
