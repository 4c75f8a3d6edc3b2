"""Stands in for the SDK's runtime. A launch adds 100 * column + 10 * row + z to each word."""

from typing import Any

import numpy as np


class MemcpyDataType:
    MEMCPY_32BIT = 0


class MemcpyOrder:
    ROW_MAJOR = 0


class SdkRuntime:
    def __init__(self, folder: str, cmaddr: str | None) -> None:
        self.words: dict[str, Any] = {}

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
