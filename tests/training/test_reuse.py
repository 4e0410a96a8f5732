"""When stored weights are reused, and when they are not."""

from pathlib import Path

import pytest
from commands import read
from generated import save, scene, write_mask_folder
from processes import TRIPWIRE, Job


@pytest.mark.slow
def test_eight_runs_at_once_train_once_and_keep_their_own_folders():
    for job in [Job(*TRIPWIRE, "cache_dir=cache") for _ in range(8)]:
        job.succeed()
    results = [read(path) for path in Path("outputs").glob("*/metrics.json")]
    assert len(results) == 8
    assert sum(not metrics["checkpoints"][0]["reused"] for metrics in results) == 1
    assert all(metrics["results"] == results[0]["results"] for metrics in results)


def test_a_changed_setting_file_or_source_never_reuses_weights(tmp_path):
    write_mask_folder(tmp_path / "data")
    Path("widths.py").write_text("KERNEL = 1\n")
    Path("mine.py").write_text(
        "from torch import nn\nfrom widths import KERNEL\n"
        "def net(in_channels, num_classes, start=None):\n"
        "    return nn.Conv2d(in_channels, num_classes, KERNEL, padding='same')\n"
    )
    command = [
        "dataset=mask_folder",
        "dataset.root=data",
        "dataset.classes=3",
        "trainer.epochs=1",
        "figures=false",
    ]
    command += ["method=baseline", "model=custom", "model._target_=mine.net"]

    def reused(*overrides):
        return "Reusing" in Job(*command, *overrides, PYTHONDONTWRITEBYTECODE=1).succeed()

    assert not reused()
    save(tmp_path / "data/test/images/00.png", scene(555)[0])
    assert reused(
        "method=tta", "calibration=vector", "trainer=cpu", "shifts=[fog]", "severities=[1]"
    )
    assert not reused("optimizer.weight_decay=0.1")
    save(tmp_path / "data/train/masks/00.png", scene(555)[1])
    save(tmp_path / "data/train/masks/01.png", scene(556)[1])
    assert not reused()
    Path("widths.py").write_text("KERNEL = 1 + 0\n")
    assert not reused()
    command.append("+model.start=start.bin")
    for content in b"one", b"two":
        Path("start.bin").write_bytes(content)
        assert not reused()
    (tmp_path / "data").rename("moved")
    assert reused("dataset.root=moved")
