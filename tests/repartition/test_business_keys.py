import asyncio

import pytest

from sagabus.repartition import repartition
from tests.kafka import club
from tests.kafka.services import FOLDER
from tests.kafka.stage import Stage
from tests.support.processes import PATIENCE


@pytest.mark.parametrize(("before", "after"), [(2, 3), pytest.param(3, 2, marks=pytest.mark.long)])
async def test_locks_claims_held_events_schedules_and_limits_survive_a_move(
    broker, namespace, tmp_path, monkeypatch, before, after
):
    monkeypatch.setenv(FOLDER, str(tmp_path))
    async with Stage(broker.address, namespace, tmp_path / "before", before) as stage:
        process = await stage.spawn(club.__name__, **club.BEHIND)
        firsts = await club.leave_rows(stage.bus)
        await stage.bus.call(club.Mail(), timeout=PATIENCE)
        assert await asyncio.to_thread(process.stop) == 0
    await repartition(stage.settings, after, drop_history=after < before)
    async with Stage(broker.address, namespace, tmp_path / "after", after) as stage:
        await stage.spawn(club.__name__)
        await club.use_keys(stage.bus)
        await club.check_times(stage, firsts)
        await stage.bus.call(club.Mail(), timeout=PATIENCE)
        assert len(await stage.outside.ends(stage.topic("mailer.limits"))) == 1
