"""A train of waves that meets a wall with two slits, for wave.mlir. Needs NumPy and Matplotlib.

python slits.py start FOLDER    writes the inputs
python slits.py draw FOLDER     draws FOLDER/arg0.npy as FOLDER/wave.png
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

SIZE, HALO = 1024, 2
CELLS_PER_STEP = 0.5
WAVELENGTH = 28


def grid() -> tuple[np.ndarray, np.ndarray]:
    down, across = np.mgrid[-HALO : SIZE + HALO, -HALO : SIZE + HALO]
    return down, across


def wall() -> np.ndarray:
    down, across = grid()
    is_slit = abs(abs(down - SIZE / 2) - 60) < 12
    return (abs(across - 400) < 4) & ~is_slit


def train(step: int) -> np.ndarray:
    down, across = grid()
    ahead = across - 210 - step * CELLS_PER_STEP
    envelope = np.exp(-((ahead / 130) ** 6) - ((down - SIZE / 2) / 330) ** 6)
    return envelope * np.sin(2 * np.pi * ahead / WAVELENGTH)


def start(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    fields = [train(0), 0 * train(0), train(-1), CELLS_PER_STEP**2 * np.ones_like(train(0))]
    for position, field in enumerate(fields):
        np.save(folder / f"arg{position}.npy", np.where(wall(), 0, field).astype(np.float32))


def draw(folder: Path) -> None:
    wave = np.ma.masked_where(wall(), np.load(folder / "arg0.npy"))
    colours = plt.get_cmap("RdBu").resampled(63).with_extremes(bad="black")
    plt.imsave(folder / "wave.png", wave[::2, ::2], cmap=colours, vmin=-0.4, vmax=0.4)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["start", "draw"])
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    {"start": start, "draw": draw}[args.action](args.folder)
