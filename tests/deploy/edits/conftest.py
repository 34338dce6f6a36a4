import pytest

from harness.edited import build
from harness.market import Market


def pytest_addoption(parser):
    parser.addoption("--every", type=int, default=1, metavar="N", help="run only every Nth test")


def pytest_collection_modifyitems(config, items):
    items[:] = items[:: config.getoption("every")]


@pytest.fixture(scope="session")
def seeded(tmp_path_factory):
    return Market.seeded(tmp_path_factory.mktemp("seeded"), build(tmp_path_factory.mktemp("unedited")))


@pytest.fixture
def market(seeded, tmp_path):
    """A copy of that folder, on which the unedited build has run."""
    yield seeded.copy(tmp_path / "market")
    # Each build takes about 100 MB.
    (tmp_path / "build/market").unlink(missing_ok=True)


@pytest.fixture
def deploy(market, tmp_path):
    """Builds the app with these changes, as the program that runs on the folder from now on."""

    def deploy(changes):
        market.program = build(tmp_path / "build", changes)

    return deploy
