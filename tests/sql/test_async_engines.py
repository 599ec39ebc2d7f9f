"""An application's async engine in a sandbox, which has no sockets or threads for its driver."""

from datetime import timedelta

from sqlalchemy.ext.asyncio import AsyncConnection

from sagabus import Participant, Retry
from sagabus.sql import SqlInbox, SqlOutbox, metadata
from tests.sql.bank import Buy, GiveBack, Take, Taken, async_twin, buying


async def test_an_outbox_is_relayed_while_the_applications_own_loop_uses_the_pool(sandbox, engine):
    metadata.create_all(engine)
    twin = async_twin(engine)
    outbox = SqlOutbox("shop", twin)
    box = sandbox(outbox)
    for cents in 1, 2:
        async with twin.begin() as db:
            await db.execute(outbox.send(GiveBack(cents=cents)))
        assert box.expect(GiveBack).message.cents == cents
    box.advance(timedelta(days=30))
    assert len(box.sent(GiveBack)) == 2
    box.close()
    await twin.dispose()


def test_an_inbox_says_that_it_cannot(sandbox, engine):
    till = Participant("till", inbox=SqlInbox(async_twin(engine)))

    @till.handle
    async def take(command: Take, db: AsyncConnection) -> Taken:
        raise NotImplementedError

    box = sandbox(buying(Retry.none()), till)
    assert "cannot use an async engine in a sandbox" in str(box.status(box.start(Buy(cents=1))).timeline)
