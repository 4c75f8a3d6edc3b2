"""Holds models against what the rules for a GPU promise, with no GPU. It needs NVRTC and g++.

    python checks/gpu_models.py MODEL_FOLDER... [--precision fast]

Each must be right on the emulator, have 95% of its multiply-adds in `wgmma`, make no uncoalesced
access and no bank conflict, and compile with no spill and no serialised `wgmma`.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

LEAST_SHARE = 0.95


def faults(raddle: str, folder: Path, precision: str) -> list[str]:
    def said(command: str, *flags: str) -> str:
        program = [str(folder / "model.onnx"), f"--inputs={folder / 'inputs'}"]
        options = ["--target=cuda-emulated", f"--precision={precision}", *flags]
        return subprocess.check_output([raddle, command, *program, *options], text=True)

    print(said("run", "--check").splitlines()[-1])
    kernels = json.loads(said("bench", "--per-kernel", "--json", "--seconds=0"))["per_kernel"]
    own, every = (sum(each["multiply_adds"][key] for each in kernels) for key in ("wgmma", "all"))
    print(f"{folder.name}: {len(kernels)} kernels, {own / every:.2%} of multiply-adds in wgmma")
    found = [] if own >= LEAST_SHARE * every else ["too few multiply-adds are in wgmma"]
    for each in kernels:
        if each["accesses"]["uncoalesced"] or each["accesses"]["conflicting"]:
            found.append(f"{each['name']}: {each['accesses']}")
    return found + [own for own in said("show", "--stage=asm").splitlines() if "// ptxas" in own]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--precision", default="full")
    parser.add_argument("--raddle", default="raddle", help="the command")
    options = parser.parse_args()
    found = [
        own for each in options.folders for own in faults(options.raddle, each, options.precision)
    ]
    print(*found, f"{len(found)} faults", sep="\n")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
