"""The scores that read features: their values, their layer, and their place in a run."""

import csv
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from commands import DIGITS, QUICK, ROADS, TASKS, call, refused, run, saved
from generated import write_image_folder
from networks import smp, timm
from parts import CNN, LeNet, UNet, make_task
from pytorch_ood.detector import KNN, RMD
from pytorch_ood.detector import Mahalanobis as TheirMahalanobis
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score
from torch import nn

import uqrun
from uqrun.core.prediction import Pass
from uqrun.methods.base import Method
from uqrun.models import features
from uqrun.models.builder import ModelBuilder
from uqrun.pipeline.plain_passes import PlainPasses
from uqrun.scores.combined import Combined
from uqrun.scores.features import TrainingFeatures
from uqrun.scores.knn import Knn
from uqrun.scores.mahalanobis import Mahalanobis
from uqrun.scores.relative_mahalanobis import RelativeMahalanobis

ALL = "scores=[mahalanobis,combined,knn,relative_mahalanobis]"


def clusters(count, seed, width=12):
    torch.manual_seed(seed)
    labels = torch.arange(count) % 4
    return F.normalize(torch.randn(count, width) + 2 * torch.eye(width)[labels]), labels


def fitted(score, vectors, labels, val=None):
    training = TrainingFeatures(5, vectors, keeps_sample=True)  # the fifth class never occurs
    for part in zip(vectors.split(70), labels.split(70)):
        training.add(*part)
    return score.fit_features(training, val)


@pytest.mark.parametrize(
    ("ours", "theirs", "factor"),
    [
        # pytorch-ood does not divide the scatter by its count, and halves the distance.
        (Mahalanobis(), TheirMahalanobis(None), 2 * 600),
        (RelativeMahalanobis(), RMD(None), 600),
        (Knn(k=7), KNN(None, k=7), 1),
    ],
    ids=["mahalanobis", "relative_mahalanobis", "knn"],
)
def test_they_agree_with_pytorch_ood(ours, theirs, factor):
    train, labels = clusters(600, seed=0)
    new = F.normalize(torch.randn(200, 12))
    expected = theirs.fit_features(train, labels).predict_features(new).float() * factor
    found = ours.of_vectors(new, fitted(ours, train, labels))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


def test_combined_adds_its_two_terms_as_standardised_on_val():
    train, labels = clusters(600, seed=0)
    val = Pass(clusters(90, seed=1)[0], torch.randn(90))
    new = Pass(clusters(20, seed=2)[0], torch.randn(20))
    state = fitted(Combined(), train, labels, lambda: [(val, torch.zeros(90))])
    distance = partial(Mahalanobis().of_vectors, state=state)

    def standardised(values, like):
        return (values - like.mean()) / like.std(correction=0)

    expected = standardised(distance(new.features), distance(val.features))
    expected -= standardised(new.max_logit, val.max_logit)
    torch.testing.assert_close(Combined().of_pass(new, state), expected, atol=1e-4, rtol=1e-4)


def test_with_fewer_images_than_dimensions_new_ones_are_not_infinitely_far():
    train, labels = clusters(40, seed=0, width=100)
    state = fitted(Mahalanobis(), train, labels)
    new = Mahalanobis().of_vectors(clusters(300, seed=1, width=100)[0], state)
    assert new.mean() < 20 * Mahalanobis().of_vectors(train, state).mean()


def test_the_bank_is_bounded_and_uniform():
    training = TrainingFeatures(2, torch.zeros(1, 1), keeps_sample=True)
    torch.manual_seed(0)
    for part in torch.arange(100_000.0).split(9000):
        training.add(part[:, None], torch.zeros(len(part), dtype=torch.long))
    assert len(training.sample.unique()) == 20_000
    assert float(training.sample.mean()) == pytest.approx(50_000, abs=800)


MASKS = make_task(segmentation=True, size=(256, 320))
LAYERS = {
    "lenet": (lambda: LeNet(3, 4), make_task(), "the input of head.0", [256]),
    "cnn": (lambda: CNN(3, 4), make_task(), "the output of features", [1024]),
    "resnet": (lambda: timm("resnet18"), make_task(), "the input of fc", [512]),
    "vit": (lambda: timm("test_vit"), make_task(), "the input of head", [64]),
    "unet": (lambda: UNet(3, 4, width=2), MASKS, "the output of down.3", [16, 16, 20]),
    "small_images": (
        lambda: UNet(3, 4, width=2),
        make_task(segmentation=True, size=(48, 96)),
        "the output of down.1",
        [8, 12, 24],
    ),
    "smp": (lambda: smp("fpn", "tu-resnet10t"), MASKS, "the output of encoder", [512, 8, 10]),
    "torchvision": (
        lambda: torchvision.models.get_model(
            "lraspp_mobilenet_v3_large", weights_backbone=None, num_classes=4
        ),
        MASKS,
        "the output of backbone",
        [960, 16, 20],
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_end_of_the_backbone_is_found(name):
    make, task, expected, shape = LAYERS[name]
    builder = ModelBuilder(factory=partial(lambda **_: make()), task=task)
    network = builder.build(torch.device("cpu"))
    layer = features.find_feature_layer(network, task, None)
    features.tap(network, layer, task)
    with features.recording() as found, torch.no_grad():
        network(torch.randn(2, 3, *task.size))
    assert (str(layer), list(found[0].shape)) == (expected, [2, *shape])


@pytest.mark.parametrize("layout", ["tokens", "channels_last"])
def test_a_named_layer_may_give_tokens_or_have_its_channels_last(layout):
    grid = F.normalize(torch.randn(2, 9, 3, 5))
    tokens = torch.cat([torch.ones(2, 1, 9), grid.flatten(2).mT], dim=1)
    with features.recording() as found:
        features.record(tokens if layout == "tokens" else grid.movedim(1, 3), (42, 70))
    torch.testing.assert_close(found[0], grid)


class OwnSequence(torch.nn.Sequential):
    """Its `forward` might tidy up at its end."""


@pytest.mark.parametrize(("kind", "whole_passes"), [(torch.nn.Sequential, 1), (OwnSequence, 3)])
def test_fitting_stops_a_librarys_pass_at_the_last_run_of_the_tapped_layer(kind, whole_passes):
    torch.manual_seed(0)
    twice = torch.nn.Linear(4, 4)
    head = torch.nn.Linear(4, 2)
    network = kind(twice, twice, head)
    task = make_task()
    features.tap(network, features.FeatureLayer("0"), task)
    heads_runs = []
    head.register_forward_hook(lambda *_: heads_runs.append(1))
    method = Method()
    method.network = network
    passes = PlainPasses(method, network, loss=None, task=task)
    for x in torch.randn(3, 5, 4):
        (found,) = passes.features_of(x)
        torch.testing.assert_close(found, F.normalize(twice(twice(x))))
    assert len(heads_runs) == whole_passes


def test_each_member_is_fitted_to_its_own_features():
    command = [*ROADS, "trainer.epochs=0", "scores=[mahalanobis]"]
    run("both", *command, "method=ensemble", "num_estimators=2")
    both = load_file("both/fitted.safetensors")
    for member in (0, 1):
        run("one", *command, "method=baseline", f"member={member}")
        alone = load_file("one/fitted.safetensors")["score.mahalanobis.0.centre"]
        torch.testing.assert_close(both[f"score.mahalanobis.{member}.centre"], alone)


def test_where_no_backbone_is_found_the_run_goes_on_and_says_what_to_set():
    found = run("run", *ROADS[:2], "model=custom", "model._target_=plugins.Pixelwise", "method=tta")
    assert "combined" not in found["results"]["ood"]["detection"]
    assert found["decisions"]["unknown_score"] == "entropy"
    assert "Set feature_layer=MODULE" in Path("run/run.log").read_text()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("feature_layer=featurs", "Did you mean features?"),
        ("scores=[mahalanobys]", "Did you mean mahalanobis?"),
        ("scores=[knn,knn]", "knn is taken"),
        ("scores=[{_target_:knn,k:0}]", "scores.k=0 is not allowed"),
        ("scores=[collections.Counter]", "must be a subclass"),
    ],
)
def test_mistakes_are_refused_before_the_training(override, message):
    assert message in refused(*DIGITS, override)
    assert not Path("outputs/checkpoints").exists()


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_methods_that_share_a_network_share_its_scores(store, task):
    command = [store, *TASKS[task], ALL, "save_predictions=true", "num_estimators=2"]
    run("baseline", *command, "method=baseline")
    expected = saved("baseline", "ood")
    for method in "mc_dropout", "mcbn", "laplace", "swag", "tta":
        run("run", *command, f"method={method}", *QUICK.get(method, []))
        for name in "mahalanobis", "combined", "knn", "relative_mahalanobis":
            scale = np.abs(expected[name]).max()
            np.testing.assert_allclose(saved("run", "ood")[name], expected[name], atol=2e-3 * scale)


def test_an_ensemble_averages_its_members_scores(store):
    command = [store, *DIGITS, "save_predictions=true"]
    for member in 0, 1:
        run(f"member_{member}", *command, "method=baseline", f"member={member}")
    run("run", *command, "method=ensemble", "num_estimators=2")
    for name in "mahalanobis", "combined", "energy":
        expected = (saved("member_0")[name] + saved("member_1")[name]) / 2
        np.testing.assert_allclose(saved("run")[name], expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("method", ["baseline", "mc_dropout", "laplace"])
def test_the_scores_cost_no_further_pass_of_the_backbone(store, method):
    run("run", store, *DIGITS, f"method={method}")
    saved_run = uqrun.load("run")
    convolve = nn.Conv2d.forward
    with mock.patch.object(nn.Conv2d, "forward", autospec=True, side_effect=convolve) as calls:
        (one,) = saved_run.predict(np.zeros((28, 28), np.uint8))
    assert (calls.call_count, "combined" in one.scores) == (2, True)


def test_they_are_stored_and_can_be_added_to_a_finished_run(store):
    first = run("first", store, *DIGITS, "calibration=temperature")
    assert first["results"]["ood"]["detection"]["mahalanobis"]["auroc"] > 0.95
    with mock.patch("uqrun.pipeline.scorer.fit_feature_scores", side_effect=AssertionError):
        assert run("again", "weights=first")["results"] == first["results"]
    added = run("added", "weights=first", "scores=[knn]")
    assert list(added["results"]["ood"]["detection"])[-1] == "knn"
    assert added["calibration"] == first["calibration"]
    assert [name for name in load_file("added/fitted.safetensors") if "score." in name] == [
        "score.knn.0.bank"
    ]


def test_without_training_images_the_default_is_left_out_and_a_chosen_one_says_why():
    write_image_folder(Path("data"), counts=[("test", 6)])
    torch.save(LeNet(3, 3).state_dict(), "own.pt")
    command = ["dataset=image_folder", "dataset.root=data", "model=lenet", "weights=own.pt"]
    assert run("run", *command, "figures=false")["features"] is None
    assert "The score knn needs labelled images in the train" in refused(*command, "scores=[knn]")


@pytest.mark.parametrize("task", TASKS)
def test_a_users_own_score_appears_everywhere(task, capsys):
    write_image_folder(Path("new"))
    command = [*TASKS[task], "scores=[combined,extensions.Brightness]", "save_predictions=true"]
    found = run("run", *command, "calibration=temperature", "figures=true")
    arrays = {name: saved("run", name) for name in ("test", "ood")}
    ood = arrays["ood"]
    known = (
        ood["brightness"][ood["labels"] >= 0]
        if task == "segmentation"
        else arrays["test"]["brightness"]
    )
    unknown = ood["brightness"][ood["labels"] == -2]
    expected = roc_auc_score([0] * len(known) + [1] * len(unknown), np.r_[known, unknown])
    detection = found["results"]["ood"]["detection"]["brightness"]
    assert detection["auroc"] == pytest.approx(expected, abs=2e-4)
    assert "brightness" in capsys.readouterr().out
    assert "ood/score.brightness" in np.load("run/examples.npz")
    assert Path("run/figures/examples_ood.png").exists()

    call("uqrun-report", "run", "--out", "report", "--figures", "none")
    assert "brightness" in Path("report/report.md").read_text("utf-8")
    predict = ["run", "new/test", "--out", "out"]
    assert "--trust-code" in refused(*predict, command="uqrun-predict")
    assert "trust_code=true" in refused("weights=run")
    call("uqrun-predict", *predict, "--trust-code")
    with open("out/predictions.csv", encoding="utf-8") as file:
        assert float(next(csv.DictReader(file))["brightness"]) > 0


def test_a_losss_scores_are_kept_under_sampling(store):
    found = run("run", store, *DIGITS, "method=mc_dropout", "loss=dec")["results"]["ood"]
    assert "vacuity" in found["detection"]
    assert 0 < found["vacuity"] < 1


@pytest.mark.parametrize("scale", [1e-7, 1, 1e7])
def test_a_score_of_any_scale_keeps_its_order(scale):
    torch.manual_seed(0)
    labels = torch.where(torch.rand(3000) < 0.3, -2, 0)
    x = (torch.rand(3000) + 0.3 * (labels < 0)).view(-1, 1, 1, 1)

    class Scaled(uqrun.scores.base.Score):
        name = "scaled"

        def __call__(self, prediction):
            return scale * prediction.draws.inputs.flatten()

    network = nn.Sequential(nn.Flatten(), nn.Linear(1, 2))
    found = uqrun.evaluate(network, list(zip(x, labels)), scores=[Scaled()])["results"]["test"]
    expected = roc_auc_score(labels < 0, x.flatten())
    assert found["detection"]["scaled"]["auroc"] == pytest.approx(expected, abs=1e-4)
