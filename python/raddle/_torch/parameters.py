"""Notices when a packed parameter changes.

A tensor's version misses writes through `.data`. So its storage is marked as copy-on-write, with
no second owner: PyTorch clears the mark, for free, when anything asks for a pointer to write
through. A digest then tells whether the contents really changed.
"""

import hashlib
import threading
import weakref
from dataclasses import dataclass

import torch

from raddle._torch.tensors import as_array


@dataclass(eq=False)
class Contents:
    """It lives for as long as its storage does, with the same bytes."""

    digest: bytes


_contents: weakref.WeakKeyDictionary[torch.UntypedStorage, Contents] = weakref.WeakKeyDictionary()
lock = threading.RLock()
# How often a storage has been marked. While this stands, one that has its mark is unchanged.
markings = 0
is_marked = torch._C._is_cow_tensor


def contents_of(tensor: torch.Tensor) -> Contents | None:
    """None if something may write it unseen: NumPy, another process or a mapped file."""
    global markings
    storage = tensor.untyped_storage()
    if not storage.resizable() or storage.is_shared() or not storage.nbytes():
        return None
    known = _contents.get(storage)
    if known is None or not is_marked(tensor):
        try:
            torch._lazy_clone(tensor.detach())
        except RuntimeError:
            return None
        markings += 1
        whole = tensor.detach().as_strided([storage.nbytes() // tensor.element_size()], [1], 0)
        digest = hashlib.sha256(as_array(whole).view("u1").data).digest()
        if known is None or known.digest != digest:
            known = _contents[storage] = Contents(digest)
    return known
