"""Dead letters for users who lack the ACLs that marks need, as those of release 0.1.0 do."""

import pytest

from consumers.stock import stock
from sagabus import Client, Refused
from sagabus.client import dead
from sagabus.client.records import Draft
from sagabus.contracts.access import Acl
from sagabus.monitor.letters_indexes import Indexes
from sagabus.wire.marks import Signature
from tests.security.conftest import running
from tests.support import until_async


async def test_a_replay_works_and_says_that_it_is_not_marked(secured):
    rights = {"dead": "Read", "forwarded": "Write", "commands": "Write"}
    user = "checkout.operator"
    await secured.grant(
        [Acl(user, "topic", "literal", f"shop.stock.{name}", (may, "DescribeConfigs")) for name, may in rights.items()]
    )
    async with running(secured, stock), Client(secured.settings(user)) as client:
        index, mine = dead.Index(client, "stock"), dead.Query(type="stock.unheard-of")

        async def has(*states):
            await index.refresh()
            return tuple(letter.state for letter in mine.oldest_first(index)) == states

        await client.connection.sender.send(Draft("stock", "commands", b"k", b"{}", [("ce_type", b"stock.unheard-of")]))
        await until_async(lambda: has("open"))
        assert "cannot be read" in index.note()
        with pytest.raises(Refused, match=r"shop\.stock\.marks"):
            await dead.dismiss(index, mine.oldest_first(index), Signature())
        report = await dead.replay(index, mine.oldest_first(index), Signature())
        assert len(report.done) == 1 and "not marked" in report.warning
        await until_async(lambda: has("failed", "open"))


async def test_forbidden_letters_are_not_counted_as_none(secured):
    async with Client(secured.settings("checkout.starter")) as client:
        indexes = Indexes(client, ["checkout"])

        async def refused():
            return "cannot be read" in (counts := await indexes.counts())["note"] and counts

        counts = await until_async(refused)
    assert (counts["current_at"], counts["services"]) == (None, {})
