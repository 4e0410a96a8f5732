"""The installed command, outside the checkout."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

import pytest
from commands import ROOT, read
from packaging.requirements import Requirement


def files(folder):
    return {
        path.relative_to(folder)
        for path in folder.rglob("*")
        if path.suffix in (".py", ".yaml", ".html")
    }


def test_a_later_torch_is_not_downgraded():
    requirements = map(Requirement, requires("uqrun"))
    assert all(
        "99" in needed.specifier
        for needed in requirements
        if needed.name in ("torch", "torchvision")
    )


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_default_job_in_an_empty_folder(tmp_path, source):
    copy, site = tmp_path / "copy", tmp_path / "site"
    shutil.copytree(
        ROOT,
        copy,
        ignore=shutil.ignore_patterns(".*", "outputs", "build", "*.egg-info", "__pycache__"),
    )
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", copy], check=True)
        (package,) = tmp_path.glob("*.whl")
    else:
        for command in (
            "init -q",
            "add .",
            "-c user.name=test -c user.email=test@example.org commit -qm copy",
        ):
            subprocess.run(["git", *command.split()], cwd=copy, check=True)
        package = f"git+{copy.as_uri()}"
    subprocess.run([*pip, "install", "--no-deps", "--target", site, package], check=True)
    assert files(site / "uqrun") == files(ROOT / "src/uqrun") | {
        "conf" / name for name in files(ROOT / "conf")
    }

    Path("empty").mkdir()
    elsewhere = {"cwd": "empty", "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    found = subprocess.check_output(
        [sys.executable, "-c", "import uqrun.conf as c; print(c.__file__)"], **elsewhere
    )
    assert found.startswith(str(site))
    subprocess.run([site / "bin/uqrun"], check=True, **elsewhere)
    (metrics,) = map(read, Path("empty").glob("outputs/*/metrics.json"))
    assert metrics["results"]["test"]["miou"] > 0.5
