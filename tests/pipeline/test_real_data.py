"""Real MNIST, Stanford and CamVid, where the reference data lies beside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import reference
import torch
from commands import SHARED, run, saved
from generated import save
from parts import load_dataset

from uqrun.core.geometry import normalise
from uqrun.data.images import resized_map
from uqrun.data.readers.idx import read_idx

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (SHARED / "data/unpack").exists(), reason="needs the real data in ../shared"
    ),
]

SMALL = [
    "dataset.size=[48,64]",
    "model.width=8",
    "trainer.epochs=2",
    "num_estimators=2",
    "figures=false",
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    subprocess.run(
        [sys.executable, SHARED / "data/unpack", folder, "--size", "64", "128"], check=True
    )
    if not (folder / "FashionMNIST").exists():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    return folder


def test_dec_on_mnist(data):
    results = run("run", "experiment=mnist_dec", f"data_dir={data}", "save_predictions=true")[
        "results"
    ]
    assert results["test"]["accuracy"] > 0.985
    assert results["test"]["ece"] <= 0.01
    assert 5 * results["test"]["entropy"] < min(
        results[f"rotate_{step}"]["entropy"] for step in (2, 4)
    )
    test, ood = saved("run"), saved("run", "ood")
    reference.assert_close(results["test"], reference.labelled(test["probs"], test["labels"]))
    for score, found in results["ood"]["detection"].items():
        reference.assert_close(found, reference.detection(test[score], ood[score]))


def test_mcbn_and_conformal_sets_on_mnist(data):
    test = run(
        "run", "experiment=mnist_mcbn", f"data_dir={data}", "conformal=aps", "figures=false"
    )["results"]["test"]
    assert test["accuracy"] > 0.985
    assert test["mutual_information"] > 1e-4
    assert 0.88 < test["conformal"]["coverage"] < 0.92


def test_stanford_scores_the_same_as_a_mask_folder(data):
    shutil.copytree(data / "iccv09Data/images", "own/images")
    shutil.copytree(data / "iccv09Data/labels", "own/masks")
    built_in = run(
        "built_in", "dataset=stanford", f"data_dir={data}", *SMALL, "save_predictions=true"
    )
    assert built_in["results"]["test"]["images"] == 143
    assert built_in["results"]["test"]["accuracy"] > 0.5
    test = saved("built_in")
    reference.assert_close(
        built_in["results"]["test"], reference.labelled(test["probs"], test["labels"])
    )
    own = (
        "dataset=mask_folder",
        "dataset.score_at=size",
        "dataset.root=own",
        f"dataset.classes=[{','.join(built_in['task']['classes'])}]",
    )
    assert (
        run("run", *own, "dataset.flip=true", "dataset.held_out=0.2", *SMALL)["results"]
        == built_in["results"]
    )


def test_camvid_scores_the_same_as_a_mask_folder(data):
    for split in "train", "val", "test":
        Path("own", split).mkdir(parents=True)
        Path("own", split, "images").symlink_to(data / "CamVid" / split)
        Path("own", split, "masks").symlink_to(data / "CamVid" / f"{split}annot")
    built_in = run("built_in", "dataset=camvid", f"data_dir={data}", *SMALL)
    own = (
        "dataset=mask_folder",
        "dataset.score_at=size",
        "dataset.root=own",
        f"dataset.classes=[{','.join(built_in['task']['classes'])}]",
    )
    found = run("run", *own, "dataset.flip=true", "dataset.ignore=[11]", *SMALL)["results"]
    found["test"]["abstention"]["promised"] = None  # only uqrun's own reader knows not to promise
    assert found == built_in["results"]


def test_mnist_scores_like_an_image_folder(data):
    for split, prefix in ("train", "train"), ("test", "t10k"):
        arrays = (
            read_idx(data / f"MNIST/raw/{prefix}-{name}-ubyte.gz")
            for name in ("images-idx3", "labels-idx1")
        )
        for number, (image, label) in enumerate(zip(*arrays)):
            save(Path(f"own/{split}/{label}/{number}.png"), image)
    recipe = (
        "model=lenet",
        "optimizer=adam",
        "optimizer.lr=0.01",
        "trainer.epochs=2",
        "trainer.batch_size=256",
    )
    folders = {"dataset=mnist": f"data_dir={data}", "dataset=image_folder": "dataset.root=own"}
    found = [
        run("run", *pair, *recipe, "dataset.shift=1", "figures=false")["results"]["test"]
        for pair in folders.items()
    ]
    print([test["accuracy"] for test in found])
    assert found[0]["count"] == found[1]["count"] == 10_000
    assert found[0]["accuracy"] == pytest.approx(found[1]["accuracy"], abs=0.005)


@pytest.mark.filterwarnings("ignore")
def test_metrics_match_torch_uncertainty_on_its_own_weights(data):
    peer = pytest.importorskip("torch_uncertainty", reason="needs the benchmark extra")
    from torch_uncertainty.models.segmentation import small_unet
    from torch_uncertainty.routines import SegmentationRoutine

    loaded = load_dataset("muad", data / "muad-standin", size=(32, 64))

    def batches(images):
        for pixels, labels in images.batches(
            np.array_split(np.arange(len(images)), 40), torch.device("cpu")
        ):
            yield normalise(pixels, loaded.task), labels.masked_fill(labels < 0, 255)

    torch.manual_seed(0)
    network = small_unet(in_channels=3, num_classes=15, bilinear=True, dropout_rate=0.1)
    optimizer = torch.optim.Adam(network.parameters(), 2e-3)
    for x, labels in [*batches(loaded.train)] * 2:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(x), labels, ignore_index=255).backward()
        optimizer.step()
    torch.save(network.state_dict(), "peer.pth")
    routine = SegmentationRoutine(network.eval(), num_classes=15, metric_subsampling_rate=1)
    trainer = peer.TUTrainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    test = [(x, labels[:, None]) for x, labels in batches(loaded.tests["test"])]
    (theirs,) = trainer.test(
        routine, torch.utils.data.DataLoader(test, batch_size=None), verbose=False
    )

    command = (
        "dataset=muad",
        f"data_dir={data}/muad-standin",
        "dataset.size=[32,64]",
        "method=baseline",
    )
    ours = run("run", *command, "weights=peer.pth")["results"]["test"]
    names = {
        "accuracy": "seg/pixAcc",
        "miou": "seg/mIoU",
        "nll": "seg/NLL",
        "brier": "seg/Brier",
        "ece": "cal/ECE",
    }
    names |= {
        "mean_accuracy": "seg/mAcc",
        "adaptive_ece": "cal/aECE",
        "aurc": "sc/AURC",
        "augrc": "sc/AUGRC",
    }
    names |= {"coverage_at_5_risk": "sc/Cov_5Risk", "risk_at_80_coverage": "sc/Risk_80Cov"}
    print(theirs, {name: value for name, value in ours.items() if isinstance(value, float)})
    assert {name: ours[name] for name in names} == pytest.approx(
        {k: theirs[f"test/{v}"] for k, v in names.items()}, abs=1e-3
    )


def test_the_documented_differences_from_torch_uncertainty_hold():
    pytest.importorskip("torch_uncertainty", reason="needs the benchmark extra")
    from torch_uncertainty.metrics.segmentation import PAvPU, SegmentationBinaryAUROC
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    columns = torch.arange(12).expand(4, 12)
    assert resized_map(columns.numpy(), (1, 3)).tolist() == [[2, 6, 10]]
    assert v2.Resize((1, 3))(tv_tensors.Mask(columns)).tolist() == [[0, 4, 8]]

    scores = torch.tensor([[[0.1, 0.2]], [[0.8, 0.9]]])  # pooled, the AUROC is 0.75
    assert SegmentationBinaryAUROC()(scores, torch.tensor([[[0, 1]]] * 2)) == 1

    # Right everywhere, with a confidence above 0.5 and an entropy near its maximum.
    probs = torch.tensor([0.55, 0.45]).view(1, 2, 1, 1).expand(1, 2, 16, 16)
    assert PAvPU(patch_size=16)(probs, torch.zeros(1, 16, 16, dtype=torch.long)) == 1
