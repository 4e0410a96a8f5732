"""The threshold for accepting a prediction, and its promise."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import DIGITS, ROADS, ROOT, call, refused, run, saved
from generated import save, scene, write_image_folder
from scipy import stats

import uqrun
from uqrun.calibration.abstention import Abstention
from uqrun.calibration.outcomes import HeldOutSample


def draw(units, size, generator):
    """Predictions that are wrong as often as they say, but for each unit's own skewed luck."""
    log_odds = 2 * torch.randn(units, size, generator=generator) - 2.5
    luck = torch.randn(units, 1, generator=generator) if size > 1 else 0
    wrong = torch.rand(units, size, generator=generator) < (log_odds + luck).sigmoid()
    unit = torch.arange(units).repeat_interleave(size)
    image = unit if size > 20 else torch.arange(units * size)
    score = torch.randn(units * size, generator=generator)
    return HeldOutSample(log_odds.flatten(), wrong.flatten(), score, image, unit)


@pytest.mark.parametrize(
    ("units", "size", "least_accepted"),
    [(500, 1, 0.6), (96, 1, 0), (57, 200, 0.6), (20, 200, 0.3), (30, 10, 0)],
)
def test_the_risk_is_passed_at_most_one_time_in_ten(units, size, least_accepted):
    generator = torch.Generator().manual_seed(0)
    everything = draw(600_000 // size, size, generator)
    log_odds, order = everything.error_log_odds.sort()
    risks = everything.wrong[order].cumsum(0) / torch.arange(1, len(order) + 1)
    best = int((risks <= 0.05).nonzero().max())
    passed = []
    accepted = []
    for _ in range(300):
        abstention = Abstention(
            draw(units, size, generator), draw(units, size, generator), math.inf
        )
        count = int(torch.searchsorted(log_odds, abstention.promised_threshold(0.05)))
        passed.append(count > best + 1)
        accepted.append(count / best)
    assert np.mean(passed) <= 0.12
    assert np.mean(accepted) >= least_accepted


@pytest.mark.parametrize(("units", "size"), [(96, 1), (360, 1), (25, 200)])
def test_a_default_risk_accepts_something_and_keeps_its_promise(units, size):
    generator = torch.Generator().manual_seed(0)
    everything = draw(600_000 // size, size, generator)
    passed = []
    for _ in range(300):
        val, calib = (draw(units, size, generator) for _ in range(2))
        risk, threshold = Abstention(val, calib, math.inf).default_promise()
        errors = everything.wrong[everything.error_log_odds <= threshold]
        assert len(errors) > 0.05 * len(everything.wrong)
        passed.append(errors.float().mean() > risk)
    assert np.mean(passed) <= 0.12


def test_thresholds_that_are_restored_for_other_data_say_whose_they_are(store):
    write_image_folder(Path("data"))
    write_image_folder(Path("other"), counts=[("train", 30), ("test", 15)])
    run("run", store, "dataset=image_folder", "dataset.root=data", "model=lenet", *DIGITS[1:])
    same, other = (
        " ".join(run(f"on_{root}", "weights=run", f"dataset.root={root}")["decisions"]["notes"])
        for root in ("data", "other")
    )
    assert "the given run's own calib" in other
    assert "the given run's own calib" not in same


def test_the_threshold_is_the_last_that_scipys_binomial_test_passes():
    generator = torch.Generator().manual_seed(1)
    calib = draw(800, 1, generator)
    abstention = Abstention(draw(800, 1, generator), calib, unknown_above=1.0)
    ordinary = calib.unknown_score <= 1

    def p_value(threshold):
        accepted = ordinary & (calib.error_log_odds <= threshold)
        return stats.binom.cdf(int(calib.wrong[accepted].sum()), int(accepted.sum()), 0.05)

    threshold = abstention.promised_threshold(0.05)
    laxer = abstention.thresholds[abstention.thresholds > threshold]
    assert p_value(threshold) <= 0.1 < p_value(laxer[0])
    passes = [p_value(one) <= 0.1 for one in abstention.thresholds]
    assert (abstention.on_calib.upper_bounds() <= 0.05).tolist() == passes


def test_a_run_reports_what_its_threshold_really_gave(store, capsys):
    write_image_folder(Path("data"), counts=[("train", 90), ("val", 240), ("test", 90)])
    command = ["dataset=image_folder", "dataset.root=data", "model=lenet", "trainer.epochs=4"]
    found = run("run", *command, "risk=0.1", "save_predictions=true")
    reported = found["results"]["test"]["abstention"]
    arrays = saved("run")
    accepted = arrays["probs"].max(1) >= reported["threshold"] - 1e-7
    accepted &= arrays["combined"] <= found["decisions"]["unknown_above"]
    wrong = arrays["probs"].argmax(1) != arrays["labels"]
    assert reported["promised"] == 0.1
    assert reported["coverage"] == pytest.approx(accepted.mean())
    assert reported["risk"] == pytest.approx(wrong[accepted].mean())
    screen = capsys.readouterr().out
    assert "Least confidence accepted" in screen
    is_chance = reported["threshold"] == pytest.approx(1 / arrays["probs"].shape[1])
    assert ("any confidence is accepted" in screen) == is_chance
    assert [one.accept for one in uqrun.load("run").predict("data/test")] == accepted.tolist()

    call("uqrun-predict", "run", "data/test", "--out", "out", "--risk", "0.5")
    assert "at most 50% of that is wrong" in capsys.readouterr().out
    said = refused("run", "data/test", "--out", "out", "--risk", "0.01", command="uqrun-predict")
    assert "needs at least 230 images in calib, which has 120" in said


def test_a_run_names_the_sets_that_exceed_its_promise(capsys):
    counts = [("train", 90), ("val", 240), ("test", 90), ("site", 90)]
    write_image_folder(Path("data"), counts=counts)
    site = Path("data/site").rename("site")
    for cat in list(site.glob("cat/*.png"))[5:]:
        cat.rename(site / "dog" / cat.name)
    command = ["dataset=image_folder", "dataset.root=data", "model=lenet", "trainer.epochs=30"]
    found = run("run", *command, "risk=0.1", "figures=false", "+tests.other.root=site")
    assert found["results"]["test"]["abstention"]["risk"] < 0.1
    assert found["results"]["other"]["abstention"]["risk"] > 0.2
    lines = capsys.readouterr().out.splitlines()
    assert [line.split(":")[0] for line in lines if "risk is exceeded" in line] == ["other"]


def test_a_typed_risk_that_calib_cannot_carry_is_refused_before_the_training():
    assert "at least 45 images in calib, which has 20" in refused(*DIGITS, "risk=0.05")
    assert "at least 20 images in calib, which has 3" in refused(*ROADS, "risk=0.3")
    assert not Path("outputs/checkpoints").exists()


def test_without_a_typed_risk_it_says_which_it_can_promise(store, capsys):
    promised = run("run", store, *DIGITS, "trainer.epochs=6")["results"]["test"]["abstention"][
        "promised"
    ]
    assert promised > 0.1
    assert f"so the promise is for {promised:.0%}" in capsys.readouterr().out
    assert run("run", store, *ROADS)["results"]["test"]["abstention"]["promised"] is None
    assert "only an estimate" in capsys.readouterr().out


def test_a_run_of_the_first_release_says_that_its_threshold_is_an_estimate(caplog):
    folder = ROOT / "tests/stored/schema_1"
    (one,) = uqrun.load(folder, trust_code=True).predict(np.zeros((9, 9), np.uint8), risk=0.1)
    assert "only an estimate" in caplog.text
    assert one.unknown is None


def test_camvid_says_that_its_guarantees_do_not_hold(capsys):
    for offset, (split, count) in enumerate([("train", 6), ("val", 44), ("test", 2)]):
        for number in range(count):
            image, mask = scene(1000 * offset + number)
            save(Path(f"data/CamVid/{split}/{number}.png"), image)
            save(Path(f"data/CamVid/{split}annot/{number}.png"), mask)
    command = ["dataset=camvid", "data_dir=data", "dataset.check_counts=false", *ROADS[1:]]
    found = run("run", *command, "risk=0.9", "conformal=threshold", "dataset.ood_classes=[pole]")
    assert found["results"]["test"]["abstention"]["promised"] is None
    assert found["results"]["test"]["unknown_count"] > 0
    assert found["task"]["colors"][2] == [128, 64, 128]
    assert "conformal sets do not hold" in capsys.readouterr().out
    assert "do not hold" in uqrun.load("run").rule().notes[-1]
