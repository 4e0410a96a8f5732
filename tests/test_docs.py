"""The manual's examples, on tiny data."""

import re
import shlex
from pathlib import Path

import pytest
from commands import ROOT, call
from generated import write_image_folder, write_mask_folder

PAGES = [
    "configuration",
    "datasets",
    "methods",
    "metrics",
    "unknowns",
    "decisions",
    "own-data",
    "own-model",
    "new-method",
    "predicting",
    "python",
    "report",
    "guide-shipping",
    "guide-paper",
]

FROM_LIBRARIES = {"model=timm", "model=smp", "model=torchvision", "model=probe"}

BLOCK = re.compile(r"(?:`(\S+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path.cwd())
    write_image_folder(Path("photos"))
    write_mask_folder(Path("scenes"))
    for file, language, text in BLOCK.findall(
        (ROOT / f"docs/{page}.md").read_text(encoding="utf-8")
    ):
        if file:
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            Path(file).write_text(text)
        elif language == "python":
            exec(text, {})
            assert re.search(r"0\.\d+", capsys.readouterr().out)
        for command, *words in map(shlex.split, text.splitlines() if language == "sh" else []):
            if command == "uqrun" and "--cfg" not in words:
                words += ["trainer.epochs=1", "figures=false"]
                words += ["model.pretrained=false"] * bool(FROM_LIBRARIES & set(words))
                words += ["model.name=test_vit"] * ("model=probe" in words)
            call(command, *words)
            assert re.search("Results: |Report: |Predicted |seed: ", capsys.readouterr().out)


def as_anchor(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
        ):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [as_anchor(heading) for heading in headings], (
                    page.name,
                    anchor,
                )
