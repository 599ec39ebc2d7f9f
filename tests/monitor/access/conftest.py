import json
import uuid

import pytest

from tests.monitor.access.callers import TOKENS, Signer, proxy_variables
from tests.monitor.stage import Stage


@pytest.fixture(scope="package")
def signer():
    return Signer()


@pytest.fixture(scope="package")
def monitor(broker, signer, tmp_path_factory):
    """It takes every kind of credential."""
    folder = tmp_path_factory.mktemp("access")
    (folder / "keys.json").write_text(json.dumps(signer.jwks))
    tokens = {f"SAGABUS_MONITOR_{role.upper()}_TOKEN": token for role, token in TOKENS.items()}
    with Stage(folder, broker.address, f"test-{uuid.uuid4().hex[:12]}") as stage:
        stage.start("tests.monitor.access.vault")
        monitor = stage.monitor("vault", "door", "safe", **tokens, **proxy_variables(folder / "keys.json"))
        stage.wait_ready()
        monitor.wait_deployed()
        yield monitor
        assert "Traceback" not in monitor.output
