"""COCO's JSON, and generated stand-ins for the public sets that users fetch themselves."""

import hashlib
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from commands import refused, run
from generated import patterns, save, scene, with_palette
from parts import arrays, load_dataset, load_masks
from pycocotools import mask as rle

from uqrun.data.readers import cifar100

TINY = ["data_dir=data", "model.width=2", "trainer.epochs=1", "method=baseline", "figures=false"]
COCO_LAYOUTS = {
    "roboflow": ("{split}/_annotations.coco.json", "{split}/{name}"),
    "cvat": ("annotations/instances_{split}.json", "images/{split}/{name}"),
    "coco": ("annotations/instances_{split}2017.json", "{split}2017/{name}"),
}


def write_coco(layout):
    """A wheel on a car, in each of COCO's forms. The same data goes to `folders`, as masks."""
    for offset, (split, count) in enumerate([("train", 6), ("valid", 2), ("test", 3)]):
        names = {0: "vehicles", 3 + offset: "car", 9: "wheel"}
        content = {"images": [], "annotations": []}
        content["categories"] = [{"id": key, "name": name} for key, name in names.items()]
        for number in range(count):
            image, _ = scene(100 * offset + number)
            mask = np.zeros((12, 16), np.uint8)
            mask[2:10, number : number + 8] = 1
            mask[4:6, 6:8] = 2
            wheel = rle.encode(np.asfortranarray(mask == 2))
            wheel["counts"] = [76, 2, 10, 2, 102] if number % 2 else wheel["counts"].decode()
            car = [[number, 2, number + 8, 2, number + 8, 10, number, 10]]
            name = f"{number}.png"
            content["images"].append({"id": number, "file_name": name, "height": 12, "width": 16})
            content["annotations"] += [
                {"image_id": number, "category_id": key, "segmentation": shape}
                for key, shape in [(9, wheel), (3 + offset, car)]
            ]
            save(Path("data", layout[1].format(split=split, name=name)), image)
            save(Path("folders", split, "images", name), image)
            save(Path("folders", split, "masks", name), mask)
        file = Path("data", layout[0].format(split=split))
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(content))


@pytest.mark.parametrize("layout", COCO_LAYOUTS)
def test_coco_gives_what_the_same_masks_give(layout):
    write_coco(COCO_LAYOUTS[layout])
    coco, folders = load_dataset("coco", root="data"), load_masks(root="folders")
    assert coco.task.classes == ("background", "car", "wheel")
    for name, images in coco.by_name().items():
        assert images.fingerprint == folders.by_name()[name].fingerprint


def test_coco_runs_again_and_serves_as_a_named_set():
    write_coco(COCO_LAYOUTS["roboflow"])
    run("run", "dataset=coco", "dataset.root=data", *TINY)
    results = run("again", "weights=run", "+tests.same.root=data/test")["results"]
    assert results["same"] == results["test"]


def test_coco_with_only_boxes_is_refused():
    write_coco(COCO_LAYOUTS["roboflow"])
    file = Path("data/train/_annotations.coco.json")
    file.write_text(file.read_text().replace('"segmentation"', '"bbox"'))
    assert "boxes without outlines" in refused("dataset=coco", "dataset.root=data")


def test_cityscapes_has_torchvisions_classes_and_holds_out_whole_cities():
    from torchvision.datasets import Cityscapes

    ids = np.arange(12 * 16, dtype=np.uint8).reshape(12, 16) % 34
    for number, (split, city) in enumerate(
        [*[("train", city) for city in "aabbccdd"], ("val", "e")]
    ):
        stem = f"{split}/{city}/{city}_{number}"
        save(Path(f"data/cityscapes/leftImg8bit/{stem}_leftImg8bit.png"), scene(number)[0])
        for kind in "labelIds", "color":
            save(Path(f"data/cityscapes/gtFine/{stem}_gtFine_{kind}.png"), ids)
    data = load_dataset("cityscapes", size=(12, 16), crop=None)
    train_ids = np.array([one.train_id for one in Cityscapes.classes[:34]])
    expected = np.where(train_ids == 255, -1, train_ids)[ids]
    np.testing.assert_array_equal(arrays(data.tests["test"])[1][0], expected)
    assert data.task.classes == tuple(
        one.name for one in Cityscapes.classes if not one.ignore_in_eval
    )
    assert [len(set(images.groups)) for images in (data.train, data.val, data.calib)] == [2, 1, 1]


def test_voc_scores_its_val_list_at_each_images_size():
    root = Path("data/VOCdevkit/VOC2012")
    masks = [scene(number, 21, (12 + 4 * number, 16))[1] for number in range(8)]
    for number, mask in enumerate(masks):
        mask[0] = 255
        save(root / f"JPEGImages/{number}.jpg", scene(number, 21, mask.shape)[0])
        save(root / f"SegmentationClass/{number}.png", with_palette(mask, np.ones((256, 3))))
    (lists := root / "ImageSets/Segmentation").mkdir(parents=True)
    (lists / "train.txt").write_text("0\n1\n2\n3\n4\n")
    (lists / "val.txt").write_text("5\n6\n")
    result = run("run", "dataset=voc", "dataset.tile=[16,16]", *TINY)["results"]["test"]
    assert result["count"] == (masks[5] < 255).sum() + (masks[6] < 255).sum()
    assert len(result["per_class"]) == 21


def test_ade20k_ignores_0():
    for number, split in enumerate([*["training"] * 5, "validation"]):
        image, mask = scene(number)
        save(Path(f"data/ADEChallengeData2016/images/{split}/{number}.jpg"), image)
        save(Path(f"data/ADEChallengeData2016/annotations/{split}/{number}.png"), 75 * mask)
    result = run("run", "dataset=ade20k", "dataset.tile=[16,16]", *TINY)["results"]["test"]
    assert (result["count"], len(result["per_class"])) == ((mask > 0).sum(), 150)
    assert result["per_class"]["150"]["count"] == (mask == 2).sum()


@pytest.mark.parametrize("name", ["cityscapes", "voc", "ade20k"])
def test_a_missing_set_says_where_to_get_it(name):
    assert "Fetch it from http" in refused(f"dataset={name}", *TINY)


def test_cifar100(monkeypatch):
    from torchvision.datasets import CIFAR100

    assert CIFAR100.tgz_md5 == cifar100.MD5
    (folder := Path("data/cifar-100-python")).mkdir(parents=True)
    images = np.tile(patterns(200, 0, side=32)[0].reshape(200, -1), 3)
    batch = pickle.dumps({"data": images, "fine_labels": [*range(100)] * 2})
    meta = pickle.dumps({"fine_label_names": cifar100.CLASSES.split()})
    for name, content in {"train": batch, "test": batch, "meta": meta}.items():
        (folder / name).write_bytes(content)
    for split in "train", "test":
        monkeypatch.setattr(CIFAR100, f"{split}_list", [[split, hashlib.md5(batch).hexdigest()]])
    monkeypatch.setitem(CIFAR100.meta, "md5", hashlib.md5(meta).hexdigest())
    data = load_dataset("cifar100", ood=False)
    assert data.tests["test"].class_counts.tolist() == [2] * 100
