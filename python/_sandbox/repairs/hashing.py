"""The key derivations that `hashlib` would take from OpenSSL, which Pyodide leaves out."""

from collections.abc import Buffer
from typing import Any

from pyodide.ffi import to_js

from .. import hooks, host


def pbkdf2_hmac(hash_name: str, password: Buffer, salt: Buffer, iterations: int, dklen: int | None = None) -> bytes:
    """Password based key derivation function 2 (PKCS #5 v2.0) with HMAC as pseudorandom function."""
    import hashlib

    inner, outer = hashlib.new(hash_name), hashlib.new(hash_name)
    length = inner.digest_size if dklen is None else dklen
    if iterations < 1 or length < 1:
        raise ValueError(f"{'iteration value' if iterations < 1 else 'key length'} must be greater than 0.")
    key = bytes(memoryview(password))
    key = (hashlib.new(hash_name, key).digest() if len(key) > inner.block_size else key).ljust(inner.block_size, b"\0")
    inner.update(bytes(byte ^ 0x36 for byte in key))
    outer.update(bytes(byte ^ 0x5C for byte in key))

    derived = b""
    while len(derived) < length:
        link, block = bytes(memoryview(salt)) + (len(derived) // inner.digest_size + 1).to_bytes(4), 0
        for _ in range(iterations):
            first, second = inner.copy(), outer.copy()
            first.update(link)
            second.update(first.digest())
            link = second.digest()
            block ^= int.from_bytes(link)
        derived += block.to_bytes(inner.digest_size)
    return derived[:length]


def scrypt(password: Buffer, *, salt: Buffer, n: int, r: int, p: int, maxmem: int = 0, dklen: int = 64) -> bytes:
    """scrypt password-based key derivation function."""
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


def _complete(hashlib: Any) -> None:
    hashlib.pbkdf2_hmac, hashlib.scrypt = pbkdf2_hmac, scrypt
    hashlib.__all__ += ("pbkdf2_hmac", "scrypt")


def install() -> None:
    hooks.after_import("hashlib")(_complete)
