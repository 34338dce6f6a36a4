import pytest

from harness.server import serving
from harness.tools import FOLDBOOK, environment, free_port


@pytest.fixture
def url(tmp_path):
    """Where a new local stack listens."""
    port = free_port()
    command = [FOLDBOOK, "dev", "--port", str(port), "--data-dir", tmp_path / "data"]
    with serving(command, environment(), port, tmp_path / "dev.log"):
        yield f"http://127.0.0.1:{port}"
