"""Class names that YAML or Hydra would turn into something else, such as 007 into 7."""

import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from uqrun.errors import Refusal

SETTINGS = ("classes", "ood_classes", "ignore", "ids")
TYPED_NUMBER = re.compile(rf"\.(?:{'|'.join(SETTINGS)})=.*?[\[,:]\s*(\d+(?:_\d+)+)\s*[],}}]")
PLAIN_NUMBER = re.compile(r"0|-?[1-9]\d*")
TEXT = "tag:yaml.org,2002:str"


def check_typed_names(words: list[str]) -> None:
    for word in words:
        if found := TYPED_NUMBER.search(word):
            raise Refusal(f"{found[1]} would be read as a number. Quote it: '{found[1]}'.")


def check_written_names(path: Path, text: str) -> None:
    for name in _names(yaml.compose(text, yaml.SafeLoader), inside=False):
        if name.tag != TEXT and not PLAIN_NUMBER.fullmatch(name.value):
            raise Refusal(
                f"{path}, line {name.start_mark.line + 1}: YAML would not read {name.value} "
                f"as that name. Quote it: '{name.value}'."
            )


def _names(node: yaml.Node | None, *, inside: bool) -> Iterator[yaml.ScalarNode]:
    """`inside` says whether the node is the value of one of the settings."""
    if isinstance(node, yaml.MappingNode):
        children = [(value, key.value in SETTINGS) for key, value in node.value]
    elif isinstance(node, yaml.SequenceNode):
        children = [(value, False) for value in node.value]
    else:
        return
    for child, is_a_setting in children:
        if inside and isinstance(child, yaml.ScalarNode):
            yield child
        yield from _names(child, inside=is_a_setting)
