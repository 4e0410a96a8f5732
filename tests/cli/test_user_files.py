"""Users' own YAML files."""

import pytest
from commands import call
from omegaconf import OmegaConf

PRESET = "# @package _global_\ndefaults:\n  - override /method: baseline\nseed: 7\n"


@pytest.mark.parametrize(
    ("content", "works"),
    [
        (PRESET.encode(), True),
        (PRESET.replace("\n", "\r\n").encode(), True),
        (f"\n{PRESET}".encode(), True),
        (PRESET.encode("utf-8-sig"), False),
        (PRESET.encode("utf-16"), False),
        (f"# Mine\n{PRESET}".encode(), False),
        (f"---\n{PRESET}".encode(), False),
        (PRESET.partition("\n")[2].encode(), False),
        (f"{PRESET}seed: 8\n".encode(), False),
        (PRESET.replace("  ", "\t").encode(), False),
    ],
)
def test_a_users_yaml_works_or_is_refused_by_name(tmp_path, refusal, capsys, content, works):
    (tmp_path / "mine/experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/trial.yaml").write_bytes(content)
    arguments = "--config-dir", "mine", "experiment=trial", "--cfg", "job"
    if works:
        call("uqrun", *arguments)
        assert OmegaConf.create(capsys.readouterr().out).seed == 7
    else:
        assert "trial.yaml" in refusal(*arguments)


def test_a_file_with_a_built_in_name_is_refused(tmp_path, refusal):
    (tmp_path / "mine/model").mkdir(parents=True)
    (tmp_path / "mine/model/cnn.yaml").write_text("dropout: 0.3\n")
    assert "Rename it" in refusal("--config-dir=mine")
