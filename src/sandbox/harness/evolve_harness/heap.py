"""Prepares the fork server's heap so that an evaluation writes to, and thus copies, few of its pages."""

from __future__ import annotations

import ctypes
import gc
import sys
from types import CodeType

from . import linux

IMMORTAL_REFERENCE_COUNT = 2**31
SMALL_OBJECT_SIZES = range(16, 513, 16)
CONTIGUOUS_BYTES = 8192


def make_objects_immortal() -> None:
    """Disables reference counting for all existing objects. Python 3.12 and older lack the API."""
    set_immortal = getattr(ctypes.pythonapi, "_Py_SetImmortalUntracked", None)
    if set_immortal is None:
        return
    set_immortal.argtypes, set_immortal.restype = [ctypes.c_void_p], None
    pending = gc.get_objects()
    while pending:
        item = pending.pop()
        if sys.getrefcount(item) >= IMMORTAL_REFERENCE_COUNT:
            continue
        set_immortal(id(item))
        # The collector follows neither a code object's fields nor a dict's string keys.
        if type(item) is CodeType:
            pending += (item.co_consts, item.co_names)
        elif type(item) is dict:
            pending += item
        pending += gc.get_referents(item)


def freeze_heap() -> None:
    # A collection would write to every inherited object.
    gc.collect()
    gc.freeze()
    fill_free_blocks()
    linux.collapse_heap()


def fill_free_blocks() -> None:
    """Leaks the allocator's scattered free blocks, so that an evaluation's new objects share few pages."""
    allocate = ctypes.pythonapi.PyObject_Malloc
    allocate.argtypes, allocate.restype = [ctypes.c_size_t], ctypes.c_size_t
    for size in SMALL_OBJECT_SIZES:
        contiguous_bytes = previous = 0
        # Bounded, since another allocator may never return adjacent blocks.
        for _ in range(2**20 // size):
            address = allocate(size)
            contiguous_bytes = contiguous_bytes + size if address == previous + size else 0
            previous = address
            if contiguous_bytes >= CONTIGUOUS_BYTES:
                break
