"""Holds raddle's outputs against those in each folder's expected/, to 1e-4 of the largest value.

python checks/expected_outputs.py target/corpus/models/* --raddle BINARY
"""

import argparse
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "bench"))

from suite.harness import RELEASE_BUILD, Failed
from suite.models import checked_error


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--raddle", type=Path, default=RELEASE_BUILD)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    status = 0
    for folder in options.folders:
        try:
            outcome = f"ok, error {checked_error(options.raddle, folder, options.threads):.1e}"
        except Failed as failure:
            outcome, status = f"failed: {failure}", 1
        print(f"{folder.name:<28}{outcome}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
