"""The examples run, and print what they promise."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_demo_recovers_the_truth_and_fits_inflation(tmp_path):
    done = subprocess.run(
        [sys.executable, EXAMPLES / "demo.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    simulated, inflation = done.stdout.split("US inflation")

    rows = re.findall(r"^\w+\[[\d,]+\] +(\S+) +(\S+) +(\S+)$", simulated, re.MULTILINE)
    truth, exact, split = np.array(rows, dtype=float).T
    assert {0.9, 0.15, 0.19, 0.08} <= set(truth)
    np.testing.assert_allclose(exact, truth, rtol=0, atol=0.03)
    np.testing.assert_allclose(split, truth, rtol=0, atol=0.05)

    assert re.search(r"samples +202\n", inflation)
    assert re.search(r"converged +yes\n", inflation)
