"""Putting one question to several brokers, without waiting long for one that is silent."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from functools import partial
from typing import Any

from sagabus.errors import Refused, SagabusError, Unavailable
from sagabus.log.kafka.connections import Address, Asking, Connections, OutOfFiles, outcome

_WITNESSES = 3
# How long the other brokers are waited for once one has answered, and how long one that was late is passed over.
_PATIENCE, _PASSED_OVER = 0.5, 10.0


class Survey:
    def __init__(self, connections: Connections, configured: str) -> None:
        self._connections, self._configured = connections, configured
        self._late: dict[Address, float] = {}

    async def ask(self, request: Any, chosen: list[Address], reserve: Iterable[Address]) -> dict[Address, Any]:
        """The answers of up to three of `chosen`, in their order. `reserve` is only for when none of those answers."""
        now, order = time.monotonic(), list(dict.fromkeys([*chosen, *reserve]))
        prompt = deque(address for address in chosen if self._late.get(address, 0) < now)
        others = deque(address for address in order if address not in prompt)
        asked: dict[Asking, Address] = {}
        answers: dict[Address, Any] = {}
        problems, wanted = [], _WITNESSES
        while True:
            while prompt and len(asked) + len(answers) < wanted:
                address = prompt.popleft()
                asked[self._connections.begin(address, request)] = address
            if not asked and (answers or not others):
                break
            done = await self._wait(asked) if asked else set()
            for task in done:
                address, result = asked.pop(task), outcome(task)
                if isinstance(result, SagabusError):
                    problems.append(result)
                else:
                    answers[address] = result
            if not done and answers:
                break
            if not done:
                wanted += 1
                if others and not prompt:
                    prompt.append(others.popleft())
        if not answers:
            raise self._failure(problems)
        return {address: answers[address] for address in order if address in answers}

    async def _wait(self, asked: dict[Asking, Address]) -> set[Asking]:
        done, _ = await asyncio.wait(asked, timeout=_PATIENCE, return_when=asyncio.FIRST_COMPLETED)
        for task, address in () if done else asked.items():
            self._late[address] = time.monotonic() + _PASSED_OVER
            task.add_done_callback(partial(self._answered_late, address))
        return done

    def _answered_late(self, address: Address, task: Asking) -> None:
        if not task.cancelled() and not task.exception():
            self._late.pop(address, None)

    def _failure(self, problems: list[SagabusError]) -> SagabusError:
        for problem in problems:
            if isinstance(problem, Refused | OutOfFiles):
                return problem
        return Unavailable(
            f"No Kafka broker answers at {self._configured}. {problems[-1]} "
            "Start one with `sagabus broker`, or check SAGABUS_BROKERS and the TLS and SASL settings."
        )
