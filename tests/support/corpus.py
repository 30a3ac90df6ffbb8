"""The captures in tests/corpus."""

import json
from pathlib import Path

from tracekeep.exporters.files import read_file

FOLDER = Path(__file__).parent.parent / "corpus"
CAPTURES = sorted(path.parent.name for path in FOLDER.glob("*/manifest.json"))


def manifest(capture):
    return json.loads((FOLDER / capture / "manifest.json").read_text(encoding="utf-8"))


def files(capture):
    return sorted((FOLDER / capture).glob("*.jsonl.gz"))


def batches(*paths):
    def fail(error):
        raise error

    return [batch for path in paths for batch in read_file(path, fail)]


def records(paths, signal):
    return [r for batch in batches(*paths) if batch.signal == signal for r in batch.records]
