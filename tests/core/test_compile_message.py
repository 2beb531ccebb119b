"""The compile message is printed once, and only when Numba's cache is empty."""

import os
import subprocess
import sys

COMPILE_SCRIPT = """
import sys
from biomark.core.jit import allocate_rng_state, seed_rng
from biomark.core.parallel import run_tasks

def draw_first_integer(limit):
    from biomark.core.jit import allocate_rng_state, draw_integer
    return draw_integer(allocate_rng_state(), limit)

run_tasks(draw_first_integer, [(10,)] * 4, int(sys.argv[1]), "Draws")
seed_rng(allocate_rng_state(), 0, 0)
"""


def capture_stderr(cache_directory, n_jobs):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_directory)}
    command = [sys.executable, "-c", COMPILE_SCRIPT, str(n_jobs)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stderr


def test_compile_message_is_printed_once_on_first_run_only(tmp_path):
    assert capture_stderr(tmp_path, n_jobs=2).count("biomark is compiling its kernels") == 1
    assert capture_stderr(tmp_path, n_jobs=1) == ""
