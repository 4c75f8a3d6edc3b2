"""Stands in for the SDK's runtime. A launch adds 100 * column + 10 * row + z to each word."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np


class MemcpyDataType:
    MEMCPY_32BIT = 0


class MemcpyOrder:
    ROW_MAJOR = 0


class SdkCompiler(contextlib.AbstractContextManager):
    def __exit__(self, *_: object) -> None:
        pass

    def compile(self, folder: str, main: str, flags: str, out_path: str) -> str:
        assert Path(folder, main).is_file()
        print(flags)
        return "artifact"


class SdkRuntime:
    def __init__(self, folder: str, cmaddr: str | None = None, simulator: bool = False) -> None:
        self.words: dict[str, Any] = {}

    def __enter__(self) -> "SdkRuntime":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def get_id(self, name: str) -> str:
        return name

    def load(self) -> None:
        pass

    run = stop = load

    def memcpy_h2d(self, name: str, data: Any, *region: int, **options: Any) -> None:
        _, _, width, height, words = region
        self.words[name] = data.reshape(height, width, words).copy()

    def launch(self, name: str, nonblock: bool) -> None:
        for words in self.words.values():
            row, column, z = np.indices(words.shape)
            words += 100 * column + 10 * row + z

    def memcpy_d2h(self, data: Any, name: str, *region: int, **options: Any) -> None:
        data[:] = self.words[name].flatten()
