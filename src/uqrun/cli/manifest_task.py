"""`dataset=manifest` serves both tasks, whose defaults differ. Its file says which is meant."""

from contextlib import suppress
from pathlib import Path

from uqrun.cli.inheritance import values_of
from uqrun.errors import Refusal
lazy from uqrun.data.table import read_table


def with_manifests_task(words: list[str]) -> list[str]:
    """The command's words, with `dataset=mask_manifest` if the file has masks."""
    if "dataset=manifest" not in words:
        return words
    typed = {word.partition("=")[0].lstrip("+"): word for word in words if "=" in word}
    files = values_of(typed["dataset.file"]) if "dataset.file" in typed else []
    columns = values_of(typed["dataset.columns"]) if "dataset.columns" in typed else []
    with suppress(Refusal, IndexError, TypeError):  # it is worded when the settings are checked
        table = read_table(Path(files[0]).expanduser(), columns[0] if columns else None)
        if "mask" in table.cells:
            return ["dataset=mask_manifest" if w == "dataset=manifest" else w for w in words]
    return words
