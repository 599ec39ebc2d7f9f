"""What `sagabus run` is given, in either build. As a program it is the client that outlives the upgrade."""

import asyncio
import json
import os
import sys
import time
from pathlib import Path

import sagabus
from tests.formats.conditions import plots
from tests.formats.conditions import services as s
from tests.formats.conditions.outside import Outside

s.world = Outside(Path(os.environ["WORLD"]))
time.time = s.world.time
print(f"Running {Path(sagabus.__file__).parent}", file=sys.stderr, flush=True)

# Trackers are given the name of a deployment, and the participant its own.
if (role := os.environ["DEPLOYMENT"]) == "mill":
    mill = s.mill
elif role:
    globals().update({f"saga_{n}": each for n, each in enumerate(s.deployment(role)) if each is not s.mill})


def say(data):
    print(json.dumps(data), flush=True)


async def settle(client):
    """An effect whose record a kill loses is rightly repeated, so nothing may be on its way to a commit."""
    while ["blocks", "block"] not in s.world.effects:
        await asyncio.sleep(0.05)
    for lane in "abcd":  # they fall on both partitions, whose commits take all that came before
        await client.call(s.job("settling", "one", lane), timeout=plots.PATIENCE)
    shown = None
    while shown != (shown := await plots.show_all(client)):
        pass
    return shown


async def main():
    async with sagabus.Client() as client:
        runs = await plots.begin(client, plots.EARLY)
        say("begun")
        await asyncio.to_thread(sys.stdin.readline)
        runs += await plots.reach_every_condition(client)
        waiting = asyncio.gather(*(run.result() for run in runs))
        say(await settle(client))
        say({run.process_id: outcome.status for run, outcome in zip(runs, await waiting, strict=True)})


if __name__ == "__main__":
    asyncio.run(main())
