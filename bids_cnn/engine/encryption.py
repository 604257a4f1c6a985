"""Authenticated encryption of what the cache stores, under a secret that only the holder of the inputs can derive.

A fold's fit and a job array's copy of the maps lack the safeguards of a saved model, and lie in OUTPUT_DIR. Their
secret is a digest of their inputs, which is never written. So no key has to be managed, and whoever receives OUTPUT_DIR
without those inputs cannot read them.
"""

import hashlib
import io
import os
from pathlib import Path

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from bids_cnn.bids.files import Arrays, write_arrays

_NONCE_BYTES = 12
_TAG_BYTES = 16
OVERHEAD_BYTES = _NONCE_BYTES + _TAG_BYTES


class DamagedFileError(Exception):
    """An encrypted file is missing, truncated or altered."""


def derive_public_name(secret: str) -> str:
    """Return 64 hexadecimal digits that identify ``secret`` and do not reveal it."""
    return hashlib.sha256(f"name:{secret}".encode()).hexdigest()


def _create_cipher(secret: str) -> AESGCM:
    return AESGCM(hashlib.sha256(f"cipher:{secret}".encode()).digest())


def encrypt_bytes(plaintext: bytes, secret: str) -> bytes:
    """Encrypt ``plaintext`` with AES-GCM. The result is ``OVERHEAD_BYTES`` longer."""
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + _create_cipher(secret).encrypt(nonce, plaintext, None)


def decrypt_bytes(ciphertext: bytes, secret: str) -> bytes:
    """Invert ``encrypt_bytes``. Raises ``DamagedFileError`` if any byte, or ``secret``, differs."""
    try:
        return _create_cipher(secret).decrypt(ciphertext[:_NONCE_BYTES], ciphertext[_NONCE_BYTES:], None)
    except (InvalidTag, ValueError):  # ValueError is for a truncated nonce.
        raise DamagedFileError from None


def write_encrypted_arrays(path: Path, arrays: Arrays, secret: str) -> None:
    """Write an npz file atomically, whose only array is the ciphertext of ``arrays``."""
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)  # type: ignore[arg-type]
    write_arrays(path, {"ciphertext": np.frombuffer(encrypt_bytes(buffer.getvalue(), secret), np.uint8)})


def read_encrypted_arrays(path: Path, secret: str) -> Arrays:
    """Invert ``write_encrypted_arrays``. Raises ``DamagedFileError`` unless the file is intact."""
    try:
        with path.open("rb") as stream, np.load(stream, allow_pickle=False) as file:
            ciphertext = file["ciphertext"].tobytes()
    except MemoryError:
        raise
    except Exception as error:  # Damage to a zip file or an npy header raises any of a dozen types.
        raise DamagedFileError(path) from error
    with np.load(io.BytesIO(decrypt_bytes(ciphertext, secret)), allow_pickle=False) as file:
        return dict(file)
