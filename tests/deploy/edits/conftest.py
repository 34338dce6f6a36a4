import pytest

from harness.edited import build
from harness.market import Market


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
