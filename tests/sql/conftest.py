import pytest
from sqlalchemy import create_engine, text

from tests.sql.stores import SqlStore
from tests.support.postgres import Postgres, programs


@pytest.fixture(scope="package")
def postgres():
    if programs() is None:
        pytest.skip("PostgreSQL is not installed")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["postgresql", "sqlite"])
def engine(request, tmp_path):
    """With a table `accounts`, in which "a" has 100."""
    sqlite = request.param == "sqlite"
    url = f"sqlite:///{tmp_path}/test.db" if sqlite else request.getfixturevalue("postgres").new_database()
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as db:
        db.execute(text("CREATE TABLE accounts (id TEXT PRIMARY KEY, cents BIGINT NOT NULL)"))
        db.execute(text("INSERT INTO accounts VALUES ('a', 100)"))
    yield engine
    engine.dispose()


@pytest.fixture
def store(engine):
    return SqlStore(engine)
