"""The inbox's rows: what came of each transaction, and each key's state."""

from typing import NamedTuple

import orjson

from sagabus.participant.call import Call, Emitted
from sagabus.participant.jobs import Verdict
from sagabus.transactional.statements import FORMAT, Sql, check_format
from sagabus.wire.envelope import Envelope

SWEPT_AT_ONCE = 1000

# Both databases read these alike. An upsert waits for any open transaction on its row, and then holds it.
_INSERT = """
    INSERT INTO sagabus_inbox (participant, key, transaction_id, format, result, undone, expires)
    VALUES (:participant, :key, :id, :format, :result, :undone, :expires)
"""
_ADD = f"{_INSERT} ON CONFLICT DO NOTHING RETURNING format"
_MERGE = f"""{_INSERT}
    ON CONFLICT (participant, key, transaction_id) DO UPDATE SET
        result = coalesce(sagabus_inbox.result, excluded.result),
        undone = sagabus_inbox.undone OR excluded.undone,
        expires = excluded.expires
    RETURNING format, result, undone
"""
_HOLD_STATE = """
    INSERT INTO sagabus_state (participant, key, format, state) VALUES (:participant, :key, :format, :state)
    ON CONFLICT (participant, key) DO UPDATE SET state = coalesce(excluded.state, sagabus_state.state)
    RETURNING format, state
"""


class Result(NamedTuple):
    verdict: Verdict
    type: str
    text: str
    outgoing: list[Emitted]

    @classmethod
    def read(cls, stored: str) -> Result:
        verdict, type_name, answer, rows = orjson.loads(stored)
        sent = map(Envelope.from_row, rows)
        outgoing = [(each.topic, each.key or b"", each.value or b"", list(each.headers.items())) for each in sent]
        return cls(verdict, type_name, answer, outgoing)


def written(call: Call) -> str:
    rows = [Envelope(topic, 0, 0, 0, key, value, dict(made)).to_row() for topic, key, value, made in call.outgoing]
    return orjson.dumps([call.verdict, call.answer_type, call.answer_text, rows]).decode()


class Row(NamedTuple):
    result: str | None
    undone: bool


class Rows:
    """Those of one call's key."""

    def __init__(self, call: Call) -> None:
        batch = call.batch
        self._shared = {
            "participant": f"{batch.topics.namespace}.{batch.service}",
            "key": call.job.key,
            "format": FORMAT,
            "expires": call.runtime.keep_until(call.job, batch.now()),
        }

    def add(self, sql: Sql, id: str, result: str) -> bool:
        """False if the transaction already has a result or a mark."""
        return bool(sql.execute(_ADD, self._shared | {"id": id, "result": result, "undone": False}))

    def merge(self, sql: Sql, id: str, result: str | None = None, undone: bool = False) -> Row:
        """Lock the row, and give what it holds now: the first result stays, and so does the mark."""
        given = {"id": id, "result": result, "undone": undone}
        format, result, undone = sql.execute(_MERGE, self._shared | given)[0]
        check_format("sagabus_inbox", format)
        return Row(result, bool(undone))

    def state(self, sql: Sql, new: str | None = None) -> str | None:
        """Lock the key, and give its state."""
        format, state = sql.execute(_HOLD_STATE, self._shared | {"state": new})[0]
        check_format("sagabus_state", format)
        return str(state) if state else None


def sweep(sql: Sql, now: int) -> int:
    """Delete some expired rows, and say how many."""
    locking = "FOR UPDATE SKIP LOCKED" if sql.dialect == "postgresql" else ""
    statement = f"""
        DELETE FROM sagabus_inbox WHERE (participant, key, transaction_id) IN (
            SELECT participant, key, transaction_id FROM sagabus_inbox WHERE expires < :now LIMIT :most {locking}
        ) RETURNING format
    """
    return len(sql.execute(statement, {"now": now, "most": SWEPT_AT_ONCE}))
