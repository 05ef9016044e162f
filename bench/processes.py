"""Run code in a new process, to see its start-up or its memory."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from bench.harness import UnavailableError

MEMORY_FILE = Path("/proc/self/status")  # getrusage would count the parent's peak as the child's


def output(code: str) -> str:
    """Return what the code prints. It can import `bench`."""
    root = Path(__file__).resolve().parents[1]
    return subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True)


def peak_memory(code: str) -> tuple[str, int]:
    """Return the first word that the code prints, and the most bytes that its process held."""
    if not MEMORY_FILE.exists():
        raise UnavailableError("needs Linux")
    first, *status = output(f"{code}\nprint(open('{MEMORY_FILE}').read())").split()
    return first, int(status[status.index("VmHWM:") + 1]) * 1024
