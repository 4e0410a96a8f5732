"""Downloads, against a server on loopback that has the real layouts."""

import gzip
import hashlib
import io
import itertools
import pickle
import shutil
import subprocess
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import DIGITS, ROOT, call, patterns, read, run, save, saved, scene
from huggingface_hub import constants
from PIL import Image
from safetensors.torch import save as serialise

from uqrun.data import muad, packed
from uqrun.data.downloads import Places
from uqrun.data.packed import Idx
from uqrun.errors import Refusal
from uqrun.models.classifiers import LeNet
from uqrun.storage import archives, transfer

UNTRAINED = ["trainer.epochs=0", "method=baseline", "figures=false", "cache_dir=cache", "data_dir=data"]
SCENES = [*UNTRAINED, "dataset.size=[12,16]", "dataset.crop=null", "model.width=2", "save_predictions=true"]


class Handler(BaseHTTPRequestHandler):
    """Serves `files`, as the Hub does or as a plain server does. Each GET meets the next of `mishaps`."""

    def do_HEAD(self):
        self.answer(mishap=self.server.head_mishaps.pop() if self.server.head_mishaps else None)

    def do_GET(self):
        mishap = next(self.server.mishaps, None)
        self.server.fetched.append(self.path)
        body = self.answer(mishap)
        if mishap == "garbles":
            body = body[::-1]
        if mishap in ("breaks", "stalls"):
            body = body[: len(body) // 2]
        if mishap != "sends nothing":
            self.wfile.write(body)
            self.server.sent += len(body)
        if mishap == "stalls":
            self.rfile.read(1)  # until the client gives up

    def answer(self, mishap):
        content = self.server.files.get(self.path)
        start = 0 if mishap == "ignores the range" else int(self.headers.get("Range", "bytes=0-")[6:-1])
        if mishap == "is busy" or content is None:
            status, body = (503 if mishap else 404), b""
        elif start >= len(content):
            status, body = 416, b""
        else:
            status, body = (206 if start else 200), content[start:]
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Linked-Etag", f'"{hashlib.sha256(content or b"").hexdigest()}"')
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {}
        server.fetched = []
        server.sent = 0
        server.mishaps = iter([])
        server.head_mishaps = []
        monkeypatch.setattr(transfer, "BACKOFF", 0)
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "hub"))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.stop = lambda: (server.shutdown(), server.server_close())
        yield server
        server.shutdown()


@pytest.fixture
def mnist(server, surroundings, monkeypatch):
    for folder in "MNIST", "FashionMNIST":
        for file in (surroundings / "data" / folder / "raw").iterdir():
            server.files[f"/{folder}/{file.name}"] = file.read_bytes()
            monkeypatch.setitem(packed.IDX_MD5[folder], file.stem, md5(file.read_bytes()))
    return [*DIGITS, *UNTRAINED, f"dataset.url={server.url}/MNIST", f"dataset.ood_url={server.url}/FashionMNIST"]


def md5(content):
    return hashlib.md5(content).hexdigest()


def encoded(array, kind="PNG"):
    Image.fromarray(array).save(content := io.BytesIO(), kind)
    return content.getvalue()


def tarball(files):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        for name, data in files.items():
            (info := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(info, io.BytesIO(data))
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


@pytest.mark.parametrize(
    ("mishaps", "sent"),
    [
        (["is busy"] * 3, 1),
        (["stalls"], 1),
        (["breaks"] * 9, 1),
        (["breaks", "is busy", "sends nothing", "stalls"], 1),
        (["breaks", "ignores the range"], 1.5),
    ],
)
def test_a_transfer_goes_on_from_where_it_broke_off(server, monkeypatch, mishaps, sent):
    monkeypatch.setattr(transfer, "TIMEOUTS", (8, 0.3))
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 2**8)
    server.files["/file"] = content = np.random.RandomState(0).bytes(2**18)
    server.mishaps = iter(mishaps)
    transfer.download(transfer.Remote(f"{server.url}/file", md5(content)), Path("file"), remedy="")
    assert Path("file").read_bytes() == content
    assert server.sent == sent * len(content)
    assert list(Path().iterdir()) == [Path("file")]


def test_a_server_that_stays_busy_is_given_up(server, mnist, refusal):
    server.mishaps = itertools.repeat("is busy")
    assert "503" in refusal(*mnist)
    assert len(server.fetched) == 1 + transfer.RETRIES


def test_the_checksums_are_those_that_torchvision_publishes():
    from torchvision import datasets

    for name, checksums in packed.IDX_MD5.items():
        assert {f"{file}.gz": value for file, value in checksums.items()} == dict(getattr(datasets, name).resources)
    assert datasets.CIFAR10.tgz_md5 == packed.CIFAR_MD5
    assert datasets.SVHN.split_list["test"][2] == packed.SVHN_MD5


def test_mnist_does_not_pass_for_fashion_mnist(server, mnist, refusal):
    mixed_up = *mnist, f"dataset.ood_url={server.url}/MNIST"
    assert "published checksum" in run("run", *mixed_up)["missing"]["ood"]
    shutil.copytree("data/MNIST", "data/FashionMNIST", dirs_exist_ok=True)
    assert "is a file of MNIST, not of FashionMNIST" in run("run", *mixed_up)["missing"]["ood"]


@pytest.mark.parametrize("name", ["../outside", "inside/../../outside", "ABSOLUTE"])
def test_an_archive_stays_in_its_folder(tmp_path, name):
    Path("archive.tar.gz").write_bytes(tarball({name.replace("ABSOLUTE", f"{tmp_path}/outside"): b"x"}))
    with pytest.raises(Refusal, match="outside its folder"):
        archives.extract(Path("archive.tar.gz"), Path("folder"))
    assert not Path("outside").exists()


def test_a_changed_byte_in_a_tarball_is_noticed():
    content = bytearray(tarball({"noise": np.random.RandomState(0).bytes(100_000)}))
    content[50_000] ^= 1
    Path("archive.tar.gz").write_bytes(content)
    with pytest.raises(Refusal, match="is damaged"):
        archives.extract(Path("archive.tar.gz"), Path("folder"))


@pytest.mark.skipif(not Path("/usr/bin/python3").exists(), reason="needs the system's Python")
def test_the_systems_own_python_unpacks():
    """Debian 12's is 3.11.2, from before tarfile had filters."""
    Path("archive.tar.gz").write_bytes(tarball({"set/a.txt": b"text"}))
    code = "import pathlib as p, uqrun.storage.archives as a; a.extract(p.Path('archive.tar.gz'), p.Path('out'))"
    subprocess.run(["/usr/bin/python3", "-Bc", code], env={"PYTHONPATH": str(ROOT / "src")}, check=True)
    assert Path("out/set/a.txt").read_text() == "text"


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
    server.files = {name: content for name, content in server.files.items() if "Fashion" not in name}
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
    source = Idx(size=(28, 28), folder="MNIST", url=f"{server.url}/MNIST", ood_url="", ood=False)
    with ThreadPoolExecutor(6) as pool:
        loaded = list(pool.map(lambda _: source.load(source.task(), Places(Path("data"), Path("cache"))), range(6)))
    assert len({data.train.fingerprint for data in loaded}) == 1
    assert len(server.fetched) == 4


def test_a_read_only_data_dir_is_left_alone(mnist, monkeypatch):
    Path("data").mkdir()
    monkeypatch.setattr("os.access", lambda path, *_, **__: Path(path).name != "data")  # root may write anywhere
    assert run("run", *mnist)["results"]["test"]["count"] == 100
    assert not list(Path("data").iterdir())


def test_muad_is_fetched_and_its_ids_are_translated(server, refusal, capsys):
    serve_muad(server, "miniMUAD", ["train", "val", "test", "ood"])
    server.mishaps = iter(["garbles"])
    assert "train.zip (what arrived does not have the published checksum" in refusal("dataset=muad", *SCENES)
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
    assert run("part", "dataset=muad", *SCENES, "dataset.check_counts=false")["results"]["test"]["images"] == 3
    shutil.rmtree("data/MUAD_small/test")
    Path("data/MUAD_small/test.zip").write_bytes(Path("data/MUAD_small/test.zip").read_bytes()[:900])
    assert "test.zip is damaged" in refusal("dataset=muad", *SCENES)


def test_the_full_muad_has_its_weather_splits_as_test_sets(server, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**12))
    serve_muad(server, "MUAD", muad.FULL.counts)
    assert list(run("run", "dataset=muad_full", *SCENES)["results"]) == ["test", "ood", *list(muad.FULL.counts)[4:]]


@pytest.mark.parametrize(("labels", "ending"), [("labels", "\n"), ("labels_raw", "\r\n\r\n")])
def test_stanford(server, labels, ending):
    files = {}
    for number in range(20):
        image, mask = scene(number, 8)
        lines = (" ".join(map(str, row)) for row in np.where(mask == 7, -1, mask.astype(int)))
        files[f"iccv09Data/images/{number}.jpg"] = encoded(image, "JPEG")
        files[f"iccv09Data/{labels}/{number}.regions.txt"] = (ending[:2].join(lines) + ending).encode()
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
    assert metrics["results"]["test"]["count"] == sum((scene(20 + number, 12)[1] != 11).sum() for number in range(4))


def test_cifar10_with_svhn(server, monkeypatch, refusal):
    from scipy.io import savemat
    from torchvision.datasets import CIFAR10

    files = {"batches.meta": pickle.dumps({"label_names": list("0123456789")})}
    for seed, name in enumerate(("data_batch_1", "test_batch")):
        images, labels = patterns(50, seed, side=32)
        files[name] = pickle.dumps({"data": np.tile(images.reshape(50, -1), 3), "labels": labels.tolist()})
    savemat(svhn := io.BytesIO(), {"X": np.random.RandomState(0).randint(0, 255, (32, 32, 3, 7), np.uint8)})
    server.files = {
        "/cifar": tarball({f"cifar-10-batches-py/{k}": v for k, v in files.items()}),
        "/svhn": svhn.getvalue(),
    }
    command = "dataset=cifar10", f"dataset.url={server.url}/cifar", f"dataset.ood_url={server.url}/svhn", *UNTRAINED
    assert f"published checksum {packed.CIFAR_MD5}" in refusal(*command)
    monkeypatch.setattr(packed, "CIFAR_MD5", md5(server.files["/cifar"]))
    assert "damaged" in refusal(*command)  # pickles without the published checksums are not opened
    sums = {name: md5(content) for name, content in files.items()}
    monkeypatch.setattr(CIFAR10, "train_list", [["data_batch_1", sums["data_batch_1"]]])
    monkeypatch.setattr(CIFAR10, "test_list", [["test_batch", sums["test_batch"]]])
    monkeypatch.setitem(CIFAR10.meta, "md5", sums["batches.meta"])
    assert f"published checksum {packed.SVHN_MD5}" in run("run", *command)["missing"]["ood"]
    monkeypatch.setattr(packed, "SVHN_MD5", md5(server.files["/svhn"]))
    results = run("run", *command)["results"]
    assert (results["test"]["count"], results["ood"]["unknown_count"]) == (50, 7)


def test_weights_from_the_hub_are_kept_for_offline_use(server):
    torch.manual_seed(0)
    server.files["/owner/repo/resolve/main/sub/net.safetensors"] = serialise(LeNet(1, 10).state_dict())
    first = run("first", *DIGITS, "weights=hf://owner/repo/sub/net.safetensors")
    server.stop()
    assert run("second", *DIGITS, "weights=hf://owner/repo/sub/net.safetensors")["results"] == first["results"]
