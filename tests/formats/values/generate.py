"""`python -m tests.formats.values.generate FOLDER` wrote `log.jsonl` and `stock.sql`, with release 0.1.0 as `sagabus`.

They are never written again. Run on a later release, it would write nothing of interest.
"""

import logging
import sys
import tempfile
from pathlib import Path

from sqlalchemy import create_engine, text

from sagabus.testing import Sandbox
from tests.formats import fixture
from tests.formats.values import services as s


def generate(engine, folder):
    with engine.begin() as db:
        db.execute(text("CREATE TABLE shelf AS SELECT 10 AS pieces"))
    with Sandbox(*s.everything(engine), partitions=fixture.PARTITIONS) as box:
        for kind, (_, command) in s.TALLIES.items():
            box.wait(box.client.call(command(key=s.KEYS[kind][1]), "p", idempotency_key="first"))
        box.signal(box.start(s.ORDER, "completed"), s.Approved())
        box.start(s.ORDER, "waiting")
        box.deploy(s.ordering)
        box.start(s.ORDER, "command-unread")
        fixture.save(box, folder / "log.jsonl")
    with engine.connect() as db:
        (folder / "stock.sql").write_text("\n".join(db.connection.driver_connection.iterdump()) + "\n")


if __name__ == "__main__":
    logging.disable()
    with tempfile.TemporaryDirectory() as scratch:
        generate(create_engine(f"sqlite:///{scratch}/stock.db"), Path(sys.argv[1]))
