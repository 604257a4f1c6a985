"""What the cache stores is unreadable without its inputs, and is checked."""

import re
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_cnn.engine.cache import Cache, Computation
from bids_cnn.engine.encryption import DamagedFileError, decrypt_bytes, encrypt_bytes, read_encrypted_arrays

MAP = np.random.default_rng(0).random(1000)


@dataclass(frozen=True)
class CopyMap(Computation):
    data: np.ndarray

    @property
    def code(self):
        return "bids_cnn.errors"

    def compute(self):
        return {"mean": self.data}


@given(st.binary(max_size=64), st.integers(min_value=0), st.integers(1, 255))
def test_decrypt_bytes_inverts_encryption_and_rejects_any_changed_byte(plaintext, index, bits):
    ciphertext = bytearray(encrypt_bytes(plaintext, "secret"))
    assert decrypt_bytes(bytes(ciphertext), "secret") == plaintext
    ciphertext[index % len(ciphertext)] ^= bits
    with pytest.raises(DamagedFileError):
        decrypt_bytes(bytes(ciphertext), "secret")


def test_computation_stores_neither_its_result_nor_its_secret(tmp_path):
    job = CopyMap(Cache(tmp_path), MAP)
    job.run()
    stored = b" ".join(path.name.encode() + b" " + path.read_bytes() for path in tmp_path.glob(".store/*"))
    assert MAP[:2].tobytes() not in stored
    assert job.key.encode() not in stored
    for candidate in re.findall(rb"[0-9a-f]{32,}", stored):
        with pytest.raises(DamagedFileError):
            read_encrypted_arrays(job.path, candidate.decode())
    np.testing.assert_array_equal(CopyMap(Cache(tmp_path), MAP.copy()).load()["mean"], MAP)


def test_computation_recomputes_damaged_result(tmp_path):
    job = CopyMap(Cache(tmp_path), MAP)
    job.run()
    job.path.write_bytes(job.path.read_bytes()[:-100])
    np.testing.assert_array_equal(job.load()["mean"], MAP)
