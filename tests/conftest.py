import os
import shutil
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Test processes run side by side.
os.environ["BIDS_CNN_KEY"] = "the pseudonym key of the tests"  # So that none is created in the home directory.

import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright

import bids_cnn.models  # noqa: F401 (it sets TensorFlow's environment)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("BIDS_CNN_DATA", "/nowhere"))
    if not (folder / "dwi-scanners").is_dir():
        pytest.skip("BIDS_CNN_DATA does not name the folder of real scans (see docs/development.md)")
    return folder.resolve()


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
