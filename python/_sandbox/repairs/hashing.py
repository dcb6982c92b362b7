"""Adds to `hashlib` what it would take from OpenSSL: more algorithms, `pbkdf2_hmac` and `scrypt`.

src/guest/hashing.rs does the work. This can go if Pyodide's `hashlib` gets OpenSSL.
"""

import operator
import re
from collections.abc import Buffer
from typing import Any, Self

from pyodide.ffi import to_js

from .. import builtin, hooks, host

# The added algorithms, each with its digest size and block size in bytes.
_ADDED_ALGORITHMS = {"ripemd160": (20, 64), "sha512_224": (28, 128), "sha512_256": (32, 128), "sm3": (32, 64)}
_SYNONYMS = {"ripemd": "ripemd160", "rmd160": "ripemd160", "blake2b512": "blake2b", "blake2s256": "blake2s"}
_MAX_C_INT = 2**31 - 1
# Data is copied to JavaScript in chunks of this size.
_CHUNK_BYTES = 1 << 20


def _canonical_name(name: str) -> str:
    """Returns hashlib's name for an algorithm.

    OpenSSL takes any case, and several spellings such as SHA-256, SHA2-512/256 and SHAKE128.
    """
    name = re.sub(r"^(sha|ripemd|blake2[bs])(?:2-|-)", r"\1", name.lower())
    name = re.sub(r"^shake-?(?=\d)", "shake_", name).replace("-", "_").replace("/", "_")
    return _SYNONYMS.get(name, name)


def _bytes_of(data: Buffer) -> memoryview:
    if isinstance(data, str):
        raise TypeError("Strings must be encoded before hashing")
    return memoryview(data).cast("B") if memoryview(data).nbytes else memoryview(b"")


class HASH:
    """A hash in progress."""

    def __init__(self, name: str, state: bytes = b"") -> None:
        self.name, self._state = name, state
        self.digest_size, self.block_size = _ADDED_ALGORITHMS[name]

    def _step(self, data: bytes, *, finish: bool) -> bytes:
        result: bytes = host.js.ops.op_digest(self.name, to_js(self._state), to_js(data), finish).to_bytes()
        return result

    def update(self, data: Buffer, /) -> None:
        view = _bytes_of(data)
        for start in range(0, len(view), _CHUNK_BYTES):
            self._state = self._step(bytes(view[start : start + _CHUNK_BYTES]), finish=False)

    def digest(self) -> bytes:
        return self._step(b"", finish=True)

    def hexdigest(self) -> str:
        return self.digest().hex()

    def copy(self) -> Self:
        return type(self)(self.name, self._state)


def pbkdf2_hmac(hash_name: str, password: Buffer, salt: Buffer, iterations: int, dklen: int | None = None) -> bytes:
    """Password based key derivation function 2 (PKCS #5 v2.0) with HMAC as pseudorandom function."""
    import hashlib

    secrets = to_js(bytes(memoryview(password))), to_js(bytes(memoryview(salt)))
    algorithm = hashlib.new(hash_name)
    length = algorithm.digest_size if dklen is None else dklen
    for what, value in {"iteration value": operator.index(iterations), "key length": operator.index(length)}.items():
        if value < 1:
            raise ValueError(f"{what} must be greater than 0.")
        if value > _MAX_C_INT:
            raise OverflowError(f"{what} is too great.")
    key = to_js(bytes(length))
    if not host.js.ops.op_pbkdf2(algorithm.name, *secrets, int(iterations), key):
        raise ValueError(f"unsupported hash type {hash_name}")
    derived: bytes = key.to_bytes()
    return derived


def scrypt(password: Buffer, *, salt: Buffer, n: int, r: int, p: int, maxmem: int = 0, dklen: int = 64) -> bytes:
    """scrypt password-based key derivation function."""
    n, r, p = map(operator.index, (n, r, p))
    if n < 2 or n & (n - 1):
        raise ValueError("n must be a power of 2.")
    if 128 * r * (n + 2 + p) > (maxmem or 32 << 20):
        raise ValueError("memory limit exceeded")
    key = to_js(bytes(dklen))
    secrets = to_js(bytes(memoryview(password))), to_js(bytes(memoryview(salt)))
    if min(r, p) < 1 or not host.js.ops.op_scrypt(*secrets, n.bit_length() - 1, r, p, key):
        raise ValueError("invalid parameter combination for n, r, p and dklen")
    derived: bytes = key.to_bytes()
    return derived


def _new_hash(name: str, data: Buffer = b"", *, usedforsecurity: bool = True, string: Buffer | None = None) -> HASH:
    del usedforsecurity  # It only matters to an OpenSSL in FIPS mode.
    hash_object = HASH(name)
    hash_object.update(data if string is None else string)
    return hash_object


def _extend_hashlib(hashlib: Any) -> None:
    builtin_new = hashlib.new

    def new(name: str, *args: Any, **options: Any) -> Any:
        """Return a new hashing object using the named algorithm, optionally initialized with data."""
        if not isinstance(name, str):
            raise TypeError(f"name must be a string, not {type(name).__name__}")
        known = name if name in hashlib.algorithms_guaranteed else _canonical_name(name)
        if known in _ADDED_ALGORITHMS:
            return _new_hash(known, *args, **options)
        return builtin_new(known if known in hashlib.algorithms_guaranteed else name, *args, **options)

    builtin.provide(hashlib, new=new, pbkdf2_hmac=pbkdf2_hmac, scrypt=scrypt)
    hashlib.algorithms_available |= _ADDED_ALGORITHMS.keys()
    hashlib.__all__ += ("pbkdf2_hmac", "scrypt")


def install() -> None:
    hooks.after_import("hashlib")(_extend_hashlib)
