"""The `uqrun-cache` command."""

import argparse
from pathlib import Path

from uqrun.cli.plain_errors import without_tracebacks
from uqrun.data import cache_upkeep
from uqrun.data.cache_upkeep import Stored
from uqrun.report.terminal import print_table
from uqrun.storage.disk import format_size, user_cache


def main() -> None:
    default = user_cache() / "uqrun"
    parser = argparse.ArgumentParser("uqrun-cache", description="List or prune the decoded data.")
    parser.add_argument(
        "action",
        nargs="?",
        choices=["list", "prune"],
        default="list",
        help=f"prune removes what no run has used for {cache_upkeep.KEPT_FOR.days} days",
    )
    parser.add_argument(
        "--cache-dir", type=Path, default=default, metavar="DIR", help="default: %(default)s"
    )
    args = parser.parse_args()
    cache_dir = args.cache_dir.expanduser()
    with without_tracebacks():
        if args.action == "prune":
            print(f"Removed {_total(cache_upkeep.prune(cache_dir))} from {cache_dir}")
        else:
            _list(cache_dir)


def _list(cache_dir: Path) -> None:
    entries = cache_upkeep.stored(cache_dir)
    if not entries:
        print(f"{cache_dir} holds no decoded data.")
        return
    lines = [
        [
            entry.folder.name,
            entry.description,
            f"{entry.last_used:%Y-%m-%d}",
            format_size(entry.bytes),
        ]
        for entry in entries
    ]
    print_table(str(cache_dir), ["Entry", "Holds", "Last used", "Size"], lines, text_columns=3)
    stale = [entry for entry in entries if entry.is_stale]
    print(f"\nIn all: {_total(entries)}. uqrun-cache prune would remove {_total(stale)}.")


def _total(entries: list[Stored]) -> str:
    noun = "entry" if len(entries) == 1 else "entries"
    return f"{len(entries)} {noun} ({format_size(sum(entry.bytes for entry in entries))})"
