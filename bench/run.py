"""Runs raddle's benchmarks.

    run.py TABLE...              measures these tables, and prints them
    run.py report [TABLE...]     the same, and writes them into docs/performance.md
    run.py compare FOLDER...     times any exported ONNX cases beside the peers, in detail
    run.py export SET OUTDIR     writes models, quantized, decoders, architectures, ops or stencils
    run.py instructions PROGRAM  counts the instructions of one run under qemu
    run.py gpu                   checks and times on a real GPU

The last three have a --help of their own. The exit status is 1 if anything failed or was wrong.
"""

import importlib
import sys

# Each is imported only when it is asked for, since they need different packages.
COMMANDS = {
    ("export", "models"): "corpus.models",
    ("export", "architectures"): "corpus.architectures",
    ("export", "quantized"): "corpus.quantized",
    ("export", "decoders"): "corpus.decoders",
    ("export", "ops"): "corpus.ops",
    ("export", "stencils"): "corpus.stencils",
    ("instructions",): "suite.instructions",
    ("gpu",): "gpu",
}


def main() -> int | None:
    for words, module in COMMANDS.items():
        if tuple(sys.argv[1 : 1 + len(words)]) == words:
            sys.argv[: 1 + len(words)] = [" ".join(["run.py", *words])]
            return importlib.import_module(module).main()
    if sys.argv[1:2] == ["export"]:
        sys.exit(
            "export what? Choose from models, quantized, decoders, architectures, ops and stencils"
        )
    return importlib.import_module("suite.tables").main(__doc__)


if __name__ == "__main__":
    sys.exit(main())
