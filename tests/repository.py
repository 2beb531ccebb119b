"""The paths and commands that the tests of the repository as a whole share."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted(path for path in ROOT.glob("nbs/**/[!.]*.ipynb") if ".ipynb_checkpoints" not in path.parts)


def run_command(*command, cwd=ROOT):
    "Run `command` in `cwd`, assert that it succeeds, and return its standard output."
    process = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def read_modules(root):
    "Return the source of each exported module under `root`, by relative path."
    return {str(path.relative_to(root)): path.read_text("utf-8") for path in root.glob("biomark/**/*.py")}
