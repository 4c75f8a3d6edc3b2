import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

# A shell's background jobs ignore Ctrl-C, and the interpreters that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parents[2]


@pytest.fixture
def script(tmp_path):
    """Starts code in an interpreter of its own, so that a crash or a hang is one failure."""
    started = []

    def start(code, **options):
        command = [sys.executable, "-c", textwrap.dedent(code)]
        pipe = subprocess.PIPE
        options = {"stdout": pipe, "stderr": pipe, "text": True, "cwd": tmp_path, **options}
        started.append(subprocess.Popen(command, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def printed(script):
    """What such code prints. It must succeed."""

    def run(code, **options):
        process = script(code, **options)
        output, errors = process.communicate(timeout=600)
        assert process.returncode == 0, errors
        return output.strip()

    return run
