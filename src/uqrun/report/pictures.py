"""Choosing the images that pictures show. They are of each row's first seed."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from uqrun.core.task import Task
from uqrun.report import galleries, panels
from uqrun.report.comparison import Study
from uqrun.report.galleries import Example
from uqrun.report.rows import Row
from uqrun.report.runs import Arrays, Run

EXTREMES = 8
WORST_MASKS = 3
IMAGES_SIDE_BY_SIDE = 2
ROTATED_IMAGES = 4


def pictures(study: Study, rows: list[Row]) -> Iterator[tuple[str, Figure]]:
    """Each picture with its name. Several methods stand side by side on the same images."""
    task = study.task
    rows = [row for row in rows if row.first_run.examples]
    unshifted = [table.test_set for table in study.tables if not table.role.is_shifted]
    for test_set in dict.fromkeys(unshifted):
        examples = _examples_by_label(study, rows, test_set)
        if not examples:
            continue
        if task.segmentation:
            yield from _panels(task, test_set, examples)
        else:
            yield f"examples_{test_set}", _by_certainty(task, test_set, examples)
    if not task.segmentation:
        yield from _rotations(task, rows)


def _examples_by_label(study: Study, rows: list[Row], test_set: str) -> dict[str, list[Example]]:
    """Of the rows in the set's first table, which are those with the same images."""
    table = next((table for table in study.tables if table.test_set == test_set), None)
    labels = {row.label for row in table.rows} if table else set()
    return {
        row.label: _by_image(row.first_run.examples[test_set])
        for row in rows
        if row.label in labels and test_set in row.first_run.examples
    }


def _by_image(arrays: Arrays) -> list[Example]:
    count = len(arrays["images"])
    return [{name: values[index] for name, values in arrays.items()} for index in range(count)]


def _panels(
    task: Task, test_set: str, examples: dict[str, list[Example]]
) -> Iterator[tuple[str, Figure]]:
    worst = {label: _worst(images) for label, images in examples.items()}
    if any(worst.values()):
        shown = WORST_MASKS if len(examples) == 1 else 1
        lines = [
            panels.Line(f"{label} " * (len(worst) > 1) + f"Dice {1 - maps['failure']:.0%}", maps)
            for label, images in worst.items()
            for maps in images[:shown]
        ]
        yield f"worst_{test_set}", panels.panel(task, lines, title=f"The worst of {test_set}")

    examples = {label: [one for one in examples[label] if one["fixed"]] for label in examples}
    if len(examples) == 1:
        (images,) = examples.values()
        lines = [panels.Line("", maps) for maps in images]
        yield f"examples_{test_set}", panels.panel(task, lines, title=test_set)
        return
    by_image = list(zip(*examples.values()))
    for number, by_row in enumerate(by_image[:IMAGES_SIDE_BY_SIDE], start=1):
        lines = [panels.Line(label, maps) for label, maps in zip(examples, by_row)]
        title = f"{test_set}, image {number}"
        yield f"examples_{test_set}_{number}", panels.panel(task, lines, title)


def _worst(images: list[Example]) -> list[Example]:
    """Release 0.1 kept none."""
    failures = [example for example in images if example.get("failure", 0) > 0]
    return sorted(failures, key=lambda example: -float(example["failure"]))


def _by_certainty(task: Task, test_set: str, examples: dict[str, list[Example]]) -> Figure:
    lines = []
    for label, images in examples.items():
        most_certain = sorted(images, key=lambda example: float(example["entropy"]))
        least_certain = most_certain[::-1]
        if len(examples) == 1:
            lines.append(galleries.Line("Most certain", most_certain[:EXTREMES]))
            lines.append(galleries.Line("Least certain", least_certain[:EXTREMES]))
        else:
            lines.append(galleries.Line(f"{label}: least certain", least_certain[:EXTREMES]))
        if worst := _worst(images):
            title = "Surest errors" if len(examples) == 1 else f"{label}: surest errors"
            lines.append(galleries.Line(title, worst[:EXTREMES]))
    return galleries.gallery(task, lines, f"Predictions on {test_set}")


def _rotations(task: Task, rows: list[Row]) -> Iterator[tuple[str, Figure]]:
    """Across: the angle. Down: some images for one method, or one image for each of several."""
    by_label = {row.label: _fixed_images_by_angle(row.first_run) for row in rows}
    rotated = {label: by_angle for label, by_angle in by_label.items() if len(by_angle) > 1}
    if not rotated:
        return
    angles = list(next(iter(rotated.values())))
    lines = []
    for label, by_angle in rotated.items():
        if list(by_angle) != angles:
            continue
        each_image_turning = list(zip(*by_angle.values()))
        if len(rows) == 1:
            lines += [
                galleries.Line("", turning) for turning in each_image_turning[:ROTATED_IMAGES]
            ]
        else:
            lines.append(galleries.Line(label, each_image_turning[0]))
    figure = galleries.gallery(task, lines, "Predictions under rotation")
    for axes, angle in zip(figure.axes, angles):
        axes.set_title(f"{angle:g}°")
    yield "rotated", figure


def _fixed_images_by_angle(run: Run) -> dict[float, list[Example]]:
    sets = {run.role(name).strength: name for name in run.examples if run.role(name).is_rotated}
    sets[0] = "test"
    return {
        angle: [image for image in _by_image(run.examples[sets[angle]]) if image["fixed"]]
        for angle in sorted(sets)
    }
