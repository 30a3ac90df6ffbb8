import runpy
from pathlib import Path

import pytest

OUTPUTS = runpy.run_path(str(Path(__file__).parent.parent / "scripts/generate.py"))["OUTPUTS"]


@pytest.mark.parametrize("path", OUTPUTS, ids=lambda path: path.name)
def test_generated_files_are_in_step_with_their_source(path):
    assert path.read_text(encoding="utf-8") == "\n".join(OUTPUTS[path]()) + "\n", (
        "run make generate"
    )
