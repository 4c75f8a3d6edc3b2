"""The programs that the package starts."""

import importlib.util
import os
import sys
from pathlib import Path

from raddle import _native

# The working folder must not supply modules, and this package must be the one found.
_START = "import sys; sys.path[0] = sys.argv.pop(1); from raddle.__main__ import main; main({})"


def command(keywords: bool = False) -> list[str]:
    """The words that start the `raddle` command. Its errors may name keywords in place of flags."""
    return [sys.executable, "-c", _START.format(keywords), str(Path(__file__).parent.parent)]


def offer() -> None:
    """Lets the compiler of `raddle[cc]` stand in for a missing `cc`, and says where pip puts
    NVIDIA's libraries, which the system's loader does not know."""
    spec = importlib.util.find_spec("ziglang")
    zig = [str(Path(spec.origin).with_name("zig")), "cc"] if spec and spec.origin else None
    _native.offer_tools(zig, [Path(each, "nvidia") for each in sys.path if os.path.isabs(each)])
