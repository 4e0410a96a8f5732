"""The public data sets, fetched from a server on loopback that has their layouts."""

import gzip
import io
import itertools
import pickle
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from commands import DIGITS, call, read, run, saved
from generated import patterns, save, scene
from parts import dataset_settings, load_dataset
from PIL import Image
from server import md5, tarball

from uqrun.data.readers import cifar10, idx, muad
from uqrun.storage import transfer

UNTRAINED = [
    "trainer.epochs=0",
    "method=baseline",
    "figures=false",
    "cache_dir=cache",
    "data_dir=data",
]

SCENES = [
    *UNTRAINED,
    "dataset.size=[12,16]",
    "dataset.crop=null",
    "model.width=2",
    "save_predictions=true",
]


@pytest.fixture
def mnist(server, surroundings, monkeypatch):
    for folder in "MNIST", "FashionMNIST":
        for file in (surroundings / "data" / folder / "raw").iterdir():
            server.files[f"/{folder}/{file.name}"] = file.read_bytes()
            monkeypatch.setitem(idx.MD5[folder], file.stem, md5(file.read_bytes()))
    return [
        *DIGITS,
        *UNTRAINED,
        f"dataset.url={server.url}/MNIST",
        f"dataset.ood_url={server.url}/FashionMNIST",
    ]


def encoded(array, kind="PNG"):
    Image.fromarray(array).save(content := io.BytesIO(), kind)
    return content.getvalue()


def serve_muad(server, repo, splits):
    for offset, split in enumerate(splits):
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for number in range(4):
                mask = np.resize(np.uint8([*range(22), 255, 0]), (12, 16))
                image = encoded(scene(100 * offset + number)[0])
                archive.writestr(f"{split}/leftImg8bit/{number:06d}_leftImg8bit.png", image)
                archive.writestr(f"{split}/leftLabel/{number:06d}_leftLabel.png", encoded(mask))
        server.files[f"/datasets/ENSTA-U2IS/{repo}/resolve/main/{split}.zip"] = content.getvalue()


def test_mnist_survives_a_broken_transfer_and_then_needs_no_network(server, mnist, refusal):
    server.mishaps = itertools.chain(["breaks"], itertools.repeat("sends nothing"))
    assert "run again to go on" in refusal(*mnist)
    assert not list(Path("data").rglob("*.gz"))
    server.mishaps = iter([])
    first = run("first", *mnist)
    assert server.sent == sum(
        len(content) for name, content in server.files.items() if "/MNIST" in name or "t10k" in name
    )
    server.stop()
    for file in Path("data/MNIST/raw").glob("*.gz"):
        file.with_suffix("").write_bytes(gzip.decompress(file.read_bytes()))
        file.unlink()
    assert run("second", *mnist)["results"] == first["results"]
    assert first["results"]["ood"]["unknown_count"] == 100


def test_a_server_that_stays_busy_is_given_up(server, mnist, refusal):
    server.mishaps = itertools.repeat("is busy")
    assert "503" in refusal(*mnist)
    assert len(server.fetched) == 1 + transfer.RETRIES


def test_the_checksums_are_those_that_torchvision_publishes():
    from torchvision import datasets

    for name, checksums in idx.MD5.items():
        assert {f"{file}.gz": value for file, value in checksums.items()} == dict(
            getattr(datasets, name).resources
        )
    assert datasets.CIFAR10.tgz_md5 == cifar10.CIFAR_MD5
    assert datasets.SVHN.split_list["test"][2] == cifar10.SVHN_MD5


def test_mnist_does_not_pass_for_fashion_mnist(server, mnist, refusal):
    mixed_up = *mnist, f"dataset.ood_url={server.url}/MNIST"
    assert "published checksum" in run("run", *mixed_up)["missing"]["ood"]
    shutil.copytree("data/MNIST", "data/FashionMNIST", dirs_exist_ok=True)
    assert "is a file of MNIST, not of FashionMNIST" in run("run", *mixed_up)["missing"]["ood"]


def test_offline_the_error_says_what_to_fetch_and_where_to_put_it(server, mnist, refusal):
    server.stop()
    said = refusal(*mnist)
    assert f"{server.url}/MNIST/train-images-idx3-ubyte.gz" in said
    assert "data/MNIST/raw/train-images-idx3-ubyte.gz" in said
    said = refusal("dataset=muad", *SCENES)
    assert "ENSTA-U2IS/miniMUAD/resolve/main/train.zip" in said
    assert "data/MUAD_small/train.zip" in said
    assert "data/CamVid" in refusal("dataset=camvid", *SCENES)


def test_a_missing_ood_set_does_not_cost_the_run(server, mnist):
    server.files = {
        name: content for name, content in server.files.items() if "Fashion" not in name
    }
    metrics = run("run", *mnist)
    assert list(metrics["results"]) == ["test"]
    assert "FashionMNIST" in metrics["missing"]["ood"]


def test_a_damaged_idx_file_is_named(mnist, refusal):
    call("uqrun", *mnist, "prepare=true", "hydra.run.dir=run")
    assert read("run/status.json")["state"] == "finished"
    file = Path("data/MNIST/raw/t10k-images-idx3-ubyte.gz")
    file.write_bytes(file.read_bytes()[:500])
    assert f"{file} is damaged" in refusal(*mnist)


def test_many_jobs_fetch_a_data_set_once(server, mnist):
    load = partial(load_dataset, "mnist", url=f"{server.url}/MNIST", ood=False)
    dataset_settings("mnist")  # composed here, since Hydra is not for threads
    with ThreadPoolExecutor(6) as pool:
        loaded = list(pool.map(lambda _: load(), range(6)))
    assert len({data.train.fingerprint for data in loaded}) == 1
    assert len(server.fetched) == 4


def test_a_read_only_data_dir_is_left_alone(mnist, monkeypatch):
    Path("data").mkdir()
    monkeypatch.setattr(
        "os.access", lambda path, *_, **__: Path(path).name != "data"
    )  # root may write anywhere
    assert run("run", *mnist)["results"]["test"]["count"] == 100
    assert not list(Path("data").iterdir())


def test_muad_is_fetched_and_its_ids_are_translated(server, refusal, capsys):
    serve_muad(server, "miniMUAD", ["train", "val", "test", "ood"])
    server.mishaps = iter(["garbles"])
    assert "train.zip (what arrived does not have the published checksum" in refusal(
        "dataset=muad", *SCENES
    )
    assert not Path("data/MUAD_small/train").exists()
    server.head_mishaps = ["is busy"]
    server.mishaps = iter(["is busy", "breaks"])
    first = run("run", "dataset=muad", *SCENES)
    assert "non-commercial" in capsys.readouterr().err
    expected = [*range(12), -2, 12, 13, 14, -2, -2, -2, -2, -2, -1, -1]
    assert saved("run")["labels"][0].ravel()[:23].tolist() == expected
    server.stop()
    assert run("again", "dataset=muad", *SCENES)["results"] == first["results"]


def test_a_half_unpacked_split_is_refused(server, refusal):
    serve_muad(server, "miniMUAD", ["train", "val", "test", "ood"])
    run("run", "dataset=muad", *SCENES)
    for file in Path("data/MUAD_small/test").rglob("000003_*"):
        file.unlink()
    assert "has 3 of its 112 images" in refusal("dataset=muad", *SCENES)
    Path("data/MUAD_small/test/.unpacked").unlink()
    assert "has 3 of its 112 images" in refusal("dataset=muad", *SCENES)
    assert (
        run("part", "dataset=muad", *SCENES, "dataset.check_counts=false")["results"]["test"][
            "images"
        ]
        == 3
    )
    shutil.rmtree("data/MUAD_small/test")
    Path("data/MUAD_small/test.zip").write_bytes(
        Path("data/MUAD_small/test.zip").read_bytes()[:900]
    )
    assert "test.zip is damaged" in refusal("dataset=muad", *SCENES)


def test_the_full_muad_has_its_weather_splits_as_test_sets(server, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**12))
    serve_muad(server, "MUAD", muad.FULL.counts)
    assert list(run("run", "dataset=muad_full", *SCENES)["results"]) == [
        "test",
        "ood",
        *list(muad.FULL.counts)[4:],
    ]


@pytest.mark.parametrize(("labels", "ending"), [("labels", "\n"), ("labels_raw", "\r\n\r\n")])
def test_stanford(server, labels, ending):
    files = {}
    for number in range(20):
        image, mask = scene(number, 8)
        lines = (" ".join(map(str, row)) for row in np.where(mask == 7, -1, mask.astype(int)))
        files[f"iccv09Data/images/{number}.jpg"] = encoded(image, "JPEG")
        files[f"iccv09Data/{labels}/{number}.regions.txt"] = (
            ending[:2].join(lines) + ending
        ).encode()
        files[f"iccv09Data/{labels}/{number}.layers.txt"] = b"0"
    server.files["/stanford.tar.gz"] = tarball(files)
    run("run", "dataset=stanford", f"dataset.url={server.url}/stanford.tar.gz", *SCENES)
    arrays = saved("run")
    mask = scene(int(Path(arrays["names"][0]).stem), 8)[1].astype(int)
    np.testing.assert_array_equal(arrays["labels"][0], np.where(mask == 7, -1, mask))


def test_camvid(tmp_path):
    for offset, split in enumerate(("train", "val", "test")):
        for number in range(4):
            for folder, array in zip((split, f"{split}annot"), scene(10 * offset + number, 12)):
                save(tmp_path / f"data/CamVid/{folder}/{number}.png", array)
    metrics = run("run", "dataset=camvid", "dataset.check_counts=false", *SCENES)
    assert metrics["results"]["test"]["count"] == sum(
        (scene(20 + number, 12)[1] != 11).sum() for number in range(4)
    )


def test_cifar10_with_svhn(server, monkeypatch, refusal):
    from scipy.io import savemat
    from torchvision.datasets import CIFAR10

    files = {"batches.meta": pickle.dumps({"label_names": list("0123456789")})}
    for seed, name in enumerate(("data_batch_1", "test_batch")):
        images, labels = patterns(50, seed, side=32)
        files[name] = pickle.dumps(
            {"data": np.tile(images.reshape(50, -1), 3), "labels": labels.tolist()}
        )
    savemat(
        svhn := io.BytesIO(),
        {"X": np.random.RandomState(0).randint(0, 255, (32, 32, 3, 7), np.uint8)},
    )
    server.files = {
        "/cifar": tarball({f"cifar-10-batches-py/{k}": v for k, v in files.items()}),
        "/svhn": svhn.getvalue(),
    }
    command = (
        "dataset=cifar10",
        f"dataset.url={server.url}/cifar",
        f"dataset.ood_url={server.url}/svhn",
        *UNTRAINED,
    )
    assert f"published checksum {cifar10.CIFAR_MD5}" in refusal(*command)
    monkeypatch.setattr(cifar10, "CIFAR_MD5", md5(server.files["/cifar"]))
    assert "damaged" in refusal(*command)  # pickles without the published checksums are not opened
    sums = {name: md5(content) for name, content in files.items()}
    monkeypatch.setattr(CIFAR10, "train_list", [["data_batch_1", sums["data_batch_1"]]])
    monkeypatch.setattr(CIFAR10, "test_list", [["test_batch", sums["test_batch"]]])
    monkeypatch.setitem(CIFAR10.meta, "md5", sums["batches.meta"])
    assert f"published checksum {cifar10.SVHN_MD5}" in run("run", *command)["missing"]["ood"]
    monkeypatch.setattr(cifar10, "SVHN_MD5", md5(server.files["/svhn"]))
    results = run("run", *command)["results"]
    assert (results["test"]["count"], results["ood"]["unknown_count"]) == (50, 7)
