import pytest

from sagabus import Vault
from sagabus.broker import HOST
from tests.sql.conftest import postgres as server
from tests.support.s3 import s3_server

postgres = server


@pytest.fixture
def vault():
    return Vault.in_memory()


@pytest.fixture(scope="package")
def s3(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, s3_server(tmp_path_factory.mktemp("s3")) as options:
        patch.setenv("NO_PROXY", HOST)
        yield options
