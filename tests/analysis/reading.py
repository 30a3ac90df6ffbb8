"""Ways from made-up spans to what analysis makes of them."""

import json

from support.commands import tracekeep
from support.core import processed
from tracekeep.analysis.files import FileReader
from tracekeep.analysis.report import build_report
from tracekeep.analysis.run import Run
from tracekeep.analysis.story import tell
from tracekeep.analysis.summary import summarise
from tracekeep.exporters.files import Batch, file_bytes
from tracekeep.processors.config import load_config


def story_of(*spans):
    return tell(Run.of(processed(*spans)), load_config({}).findings)


def summaries_of(spans, config=None):
    config = load_config(config or {})
    runs = FileReader(config).runs([Batch("traces", list(spans))])
    return [summarise(run, config.findings) for run in runs]


def report_of(spans, config=None, **options):
    sampling = load_config(config or {}).sampling
    return build_report(summaries_of(spans, config), sampling=sampling, **options)


def written(path, spans):
    path.write_bytes(file_bytes(path, spans))
    return path


def json_from(*arguments, **options):
    done = tracekeep(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
