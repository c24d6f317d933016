import os

# Tests run two at a time, and bitwise comparisons need every process to use the same number of threads.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["GLOO_SOCKET_IFNAME"] = "lo"

import pytest
from filelock import FileLock
from helpers import DETECTORS, SHARED, train
from hypothesis import HealthCheck, settings

from pyradet.data.synthetic import generate

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Builds a named folder once, for all of pytest-xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def build(name, make):
        with FileLock(base / f"{name}.lock"):
            if not (base / f"{name}.done").exists():
                make(base / name)
                (base / f"{name}.done").touch()
        return base / name

    return build


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["PYRADET_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shapes(once):
    return once("shapes", lambda folder: generate(folder, train=8, val=3, size=(96, 72)))


@pytest.fixture(scope="session")
def overfitted(once, shapes):
    """The output folder of a tiny model of each kind that has learnt the eight training images."""

    def run(name):
        def make(folder):
            plain = ["dataloader.train.mapper.augmentations=${dataloader.test.mapper.augmentations}"]
            assert train(name, shapes, folder, "train.max_iter=120", "optimizer.lr=0.003", *plain) == 0

        return once(f"overfitted-{name}", make)

    return run


@pytest.fixture
def model(overfitted):
    return overfitted("mft") / "model_final.pth"


@pytest.fixture
def picture(shapes):
    return shapes / "train/synthetic_train_0001.jpg"


@pytest.fixture(params=DETECTORS)
def name(request):
    return request.param


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the reference datasets are not in ../shared/data")
    return SHARED
