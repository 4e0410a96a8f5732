"""What a user chose to see in a report."""

from dataclasses import dataclass, field

from uqrun.errors import Refusal, suggest
from uqrun.report.columns import DETECTION_METRICS, OF_A_CLASS, scores_in
from uqrun.report.comparison import Study


@dataclass(frozen=True, kw_only=True)
class Choices:
    """None leaves it to the report."""

    metrics: list[str] | None = None
    scores: list[str] | None = None
    by_class: list[str] | None = None
    names: dict[str, str] = field(default_factory=dict)  # new names, by the rows' own

    def check(self, studies: list[Study]) -> None:
        rows = [row for study in studies for table in study.tables for row in table.rows]
        present = {name for row in rows for name in row.cells}
        metrics = {name for name in present if not name.startswith(("per_class.", "detection."))}
        if not any(study.task.segmentation for study in studies):
            metrics.discard("miou")
        _require("--metrics", self.metrics, metrics | set(DETECTION_METRICS))
        _require("--scores", self.scores, set(scores_in(present)))
        _require("--by-class", self.by_class, set(OF_A_CLASS))
        _require("--name", list(self.names), {row.label for row in rows})

    def rename(self, studies: list[Study]) -> None:
        for table in (table for study in studies for table in study.tables):
            for row in table.rows:
                row.label = self.names.get(row.label, row.label)
            if len({row.label for row in table.rows}) < len(table.rows):
                raise Refusal("--name would give two rows of one table the same name.")


def _require(flag: str, chosen: list[str] | None, known: set[str]) -> None:
    for name in chosen or ():
        if name not in known:
            raise Refusal(f"{flag}: these runs have no {name}. {suggest(name, known)}")
