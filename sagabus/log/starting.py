"""Setting topics up as a process starts, on a cluster that may be slow."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from sagabus.errors import Unavailable
from sagabus.log.base import Log

logger = logging.getLogger("sagabus")

_PAUSE = 2.0


async def set_up_patiently(
    log: Log, who: str, topic: str, set_up: Callable[[], Awaitable[None]], is_stopping: Callable[[], bool] = bool
) -> bool:
    """An address at which nothing answers about `topic` is an error. A cluster that has answered is waited for."""
    await log.describe([topic])
    while not is_stopping():
        try:
            await set_up()
            return True
        except Unavailable as error:
            logger.warning("%s waits for its topics. %s", who, error)
            await asyncio.sleep(_PAUSE)
    return False
