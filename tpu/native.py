"""What Numba kernels share: one way to compile them, argument types, and raw memory access."""

import re
import sys
from collections.abc import Callable
from functools import cache
from inspect import ismodule
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import xxhash
from llvmlite import ir
from numba import types
from numba.extending import intrinsic as numba_intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

CACHE_LINE_BYTES = 64
FEW_KEYS, FEW_BYTES = 2048, 512 << 10
"""Up to these, a kernel takes well under 100 µs, which is short."""
_OWN_IMPORT = re.compile(r"^from ((?:tpu|app)\.\S+) import", re.MULTILINE)


def reads(element: str, rank: int = 1) -> Any:
    """The type of a contiguous array that a kernel only reads, such as a view of a request."""
    return types.Array(getattr(types, element), rank, "C", readonly=True)


def writes(element: str, rank: int = 1) -> Any:
    return types.Array(getattr(types, element), rank, "C")


def record(fields: Any) -> Any:
    """The type of one element of an array with this structured dtype."""
    return numba.from_dtype(fields)


INT, UINT, FLOAT, BOOL = types.int64, types.uint64, types.float64, types.boolean
BYTES = numba.typeof(b"")


def kernel(*arguments: Any, short: bool = False) -> Callable[[Function], Function]:
    """Compiles at once for exactly these types, so that no call of it ever waits for Numba.

    A kernel releases the GIL unless it is `short`: taking it back from a busy thread costs more
    than such a kernel does. None uses `prange`: Numba's default threading layer aborts the
    process when two threads enter it at once.
    """
    compile_now = numba.njit(arguments, nogil=not short, cache=True, error_model="numpy")

    def compiled(function: Function) -> Function:
        return cast(Function, compile_now(_stamped(function)))

    return compiled


def short_if_small(compiled: Function, argument: int, most: int) -> Function:
    """For Python to call: keeps the GIL while that array argument has at most so many elements."""
    dispatcher: Any = compiled
    plain = dispatcher.py_func
    twin = FunctionType(plain.__code__, plain.__globals__)
    twin.__qualname__ = f"{plain.__name__}_short"
    short = kernel(*dispatcher.signatures[0], short=True)(twin)

    def call(*arguments: Any) -> Any:
        return (short if arguments[argument].size <= most else compiled)(*arguments)

    return cast(Function, call)


def entry_point(function: Callable[..., int]) -> Any:
    """Compiles a function of integers that kernels call by its `address`, with `call_at`."""
    signature = INT(*[INT] * function.__code__.co_argcount)
    return numba.cfunc(signature, cache=True, error_model="numpy")(_stamped(function))


def _stamped(function: Function) -> Function:
    """Numba's cache notices an edit to a kernel's own file only, and names its files by this."""
    function.__qualname__ += f"_{_digest_of_imports(function.__module__):08x}"
    return function


@cache
def _digest_of_imports(module: str) -> int:
    """Over the modules of ours that it imports, and theirs in turn if they hold kernels."""
    names = set(_OWN_IMPORT.findall(_source(module)))
    names |= {one.__name__ for one in vars(sys.modules[module]).values() if ismodule(one)}
    digest = xxhash.xxh32()
    for name in sorted(names & sys.modules.keys()):
        if name.startswith(("tpu.", "app.")):
            has_kernels = __name__ in _OWN_IMPORT.findall(_source(name))
            digest.update(f"{_source(name)}{has_kernels and _digest_of_imports(name)}".encode())
    return digest.intdigest()


@cache
def _source(module: str) -> str:
    return Path(sys.modules[module].__file__ or "").read_text("utf-8")


def inline(function: Function) -> Function:
    """A helper that only kernels call. It may not allocate or slice-assign an array.

    With Numba's runtime on, every call would count references to its arrays, atomically, which
    triples the time of a pooling loop.
    """
    return cast(Function, numba.njit(forceinline=True, _nrt=False, error_model="numpy")(function))


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], numba_intrinsic(definition))


_BYTE_POINTER = ir.IntType(8).as_pointer()


@intrinsic
def prefetch(_typing: Any, address: Any) -> Any:
    """Starts loading the cache line at `address`. Any address is safe."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        word = ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [_BYTE_POINTER, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [_BYTE_POINTER], signature)
        for_reading, every_level, data = word(0), word(3), word(1)
        pointer = builder.inttoptr(arguments[0], _BYTE_POINTER)
        builder.call(function, [pointer, for_reading, every_level, data])

    return types.void(INT), emit


@intrinsic
def copy_bytes(_typing: Any, target: Any, source: Any, count: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        overloads = [_BYTE_POINTER, _BYTE_POINTER, ir.IntType(64)]
        function = builder.module.declare_intrinsic("llvm.memcpy", overloads)
        pointers = [builder.inttoptr(address, _BYTE_POINTER) for address in arguments[:2]]
        builder.call(function, [*pointers, arguments[2], ir.IntType(1)(0)])

    return types.void(INT, INT, INT), emit


@intrinsic
def load_float(_typing: Any, address: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], ir.FloatType().as_pointer()), align=1)

    return types.float32(INT), emit


@intrinsic
def fetch_add(_typing: Any, address: Any, amount: Any) -> Any:
    """Adds to an int64 that threads share, and gives what it was."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], ir.IntType(64).as_pointer())
        return builder.atomic_rmw("add", pointer, arguments[1], "seq_cst")

    return INT(INT, INT), emit


@intrinsic
def call_at(_typing: Any, address: Any, integers: Any) -> Any:
    """Calls an `entry_point` with a tuple of integers."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        word, count = ir.IntType(64), len(integers)
        function = ir.FunctionType(word, [word] * count).as_pointer()
        values = [builder.extract_value(arguments[1], at) for at in range(count)]
        return builder.call(builder.inttoptr(arguments[0], function), values)

    return INT(INT, types.UniTuple(INT, len(integers))), emit


@intrinsic
def keep_alive(_typing: Any, arrays: Any) -> Any:
    """Numba frees an array after its last mention, even if its address is still to be used."""
    return types.void(arrays), lambda *_: None


@intrinsic
def _pointer(_typing: Any, address: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], _BYTE_POINTER)

    return types.voidptr(INT), emit


@numba.njit(forceinline=True, _nrt=True)  # type: ignore[untyped-decorator]
def array_at(address: int, shape: Any, dtype: Any) -> Any:
    """A view of memory that something else keeps alive."""
    return numba.carray(_pointer(address), shape, dtype)


@inline
def address_of(array: Any) -> int:
    address: int = numba.int64(array.ctypes.data)
    return address
