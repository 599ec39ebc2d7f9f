"""Django is set up once for a whole process, so its tests run in one of their own: see `django_project`."""

import os
import subprocess
import sys

from sqlalchemy import create_engine, inspect

from sagabus.sql import metadata
from sagabus.testing import Sandbox
from tests.sql.bank import Taken
from tests.sql.stores import SqlStore
from tests.sql.test_conformance import call, till
from tests.support.processes import ROOT

PROJECT = "tests.sql.django_project"


def django_variables(url):
    return {"DJANGO_SETTINGS_MODULE": f"{PROJECT}.settings", "DATABASE_URL": url}


def run(variables, *arguments):
    own = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, cwd=ROOT, env=own | variables, capture_output=True, text=True, timeout=280)


def manage(variables, *arguments):
    ran = run(variables, "django", *arguments)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_the_projects_own_tests_pass(postgres):
    """`PROJECT_TESTS="-k thread"` chooses among them."""
    options = ["-q", "--tb=short", "-o", "python_files=check_*.py", "--reuse-db"]
    options += os.environ.get("PROJECT_TESTS", "").split()
    ran = run(django_variables(postgres.new_database()), "pytest", *options, PROJECT.replace(".", "/"))
    print(ran.stdout, ran.stderr)
    assert ran.returncode == 0


def test_the_migration_makes_the_tables_of_the_sql_inbox_or_keeps_them(postgres):
    def described(engine):
        found = inspect(engine)
        return {
            table: (
                [(each["name"], str(each["type"]), each["nullable"]) for each in found.get_columns(table)],
                found.get_pk_constraint(table)["constrained_columns"],
                [each["column_names"] for each in found.get_indexes(table)],
            )
            for table in metadata.tables
        }

    used, new = (create_engine(postgres.new_database().replace(":", "+psycopg:", 1)) for _ in range(2))
    with used.begin() as db:
        db.exec_driver_sql("CREATE TABLE accounts AS SELECT 'a' AS id, 100 AS cents")
    with Sandbox(till(SqlStore(used))) as box:
        assert call(box, 30, "k") == Taken(left=70)
    for engine in used, new:
        manage(django_variables(str(engine.url)), "migrate")
    assert described(new) == described(used)
    assert SqlStore(used).scalar("SELECT count(*) FROM sagabus_inbox") == 1
    used.dispose()
    new.dispose()


def test_a_command_says_when_django_cannot_be_set_up():
    ran = run({"DJANGO_SETTINGS_MODULE": "no_such.settings"}, "sagabus", "check", "tests.sql.ledger.on_django")
    assert ran.returncode and "DJANGO_SETTINGS_MODULE=no_such.settings" in ran.stdout + ran.stderr
