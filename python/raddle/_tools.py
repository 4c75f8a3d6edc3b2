"""The programs that the package starts."""

import importlib.util
import os
import sys
from pathlib import Path

from raddle import _native

# The working folder must not supply modules, and this package must be the one found.
_START = "import sys; sys.path[0] = sys.argv.pop(1); from raddle.__main__ import main; main()"


def command() -> list[str]:
    """The words that start the `raddle` command."""
    return [sys.executable, "-c", _START, str(Path(__file__).parent.parent)]


def offer_ziglang() -> None:
    """Lets the compiler of `raddle[cc]`, if that is installed, stand in for a missing `cc`."""
    spec = importlib.util.find_spec("ziglang")
    if spec is not None and spec.origin is not None:
        _native.set_spare_compiler([str(Path(spec.origin).with_name("zig")), "cc"])


def offer_nvrtc() -> None:
    """Says where pip puts NVIDIA's libraries, which the system's loader does not know."""
    _native.set_nvidia_folders(
        [str(Path(each, "nvidia")) for each in sys.path if os.path.isabs(each)]
    )
