import pytest

from tests.sql.django_project.stores import DjangoStore, on
from tests.sql.test_conformance import *  # noqa: F403
from tests.sql.test_outbox import *  # noqa: F403
from tests.sql.test_sweep import *  # noqa: F403


@pytest.fixture(params=[on("default", transaction=True), on("sqlite", transaction=False)])
def store(request, _django_db_helper):
    return DjangoStore(request.param)
