import os
import tempfile

os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HF_HUB_DISABLE_TELEMETRY": "1"}
os.environ["HF_DATASETS_CACHE"] = os.environ["WANDB_CACHE_DIR"] = tempfile.mkdtemp()

import pytest
from filelock import FileLock
from hypothesis import settings

import advlens
from tests.samples import generate_reviews, run_fit, write_csv

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory):
    """A temporary directory that all xdist workers share."""
    directory = tmp_path_factory.getbasetemp()
    return directory.parent if "PYTEST_XDIST_WORKER" in os.environ else directory


@pytest.fixture(scope="session")
def data_file(shared_directory):
    path = shared_directory / "data" / "reviews.csv"
    with FileLock(shared_directory / "data.lock"):
        if not path.exists():
            path.parent.mkdir()
            write_csv(path, generate_reviews(600))
    return path


@pytest.fixture(scope="session")
def standard_run(shared_directory, data_file):
    """A run of the shipped config with every probe and an offline W&B log. Tests must not change it."""
    run_directory = shared_directory / "runs" / "standard"
    with FileLock(shared_directory / "standard.lock"):
        if not (run_directory / "report.html").exists():
            assert run_fit(run_directory, data_file, "--wandb.mode=offline", probes=True) == 0
    return run_directory


@pytest.fixture(scope="session")
def model(standard_run):
    return advlens.Classifier.load(standard_run, device="cpu")


@pytest.fixture(scope="session")
def held_out():
    texts, labels = zip(*generate_reviews(48, seed=1), strict=True)
    return list(texts), list(labels)
