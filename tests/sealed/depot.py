"""The participant of the tests on Kafka, with the vault that its variables name."""

import json
import logging
import os
from pathlib import Path

from sagabus import Blobs, Participant, Vault
from tests.sealed import orders as m
from tests.sealed.kit import Address

depot, vault = Participant("depot"), Vault()


def blobs_for(job):
    return Blobs(job.store, vault=vault, **json.loads(os.environ["S3"]) if job.store.startswith("s3:") else {})


@depot.handle
def ship(command: m.Ship) -> m.Shipped:
    logging.getLogger("sagabus").warning("Shipping %r.", command)
    shouted = Address(street=vault.open(command.order.to).street + "!")
    return m.Shipped(to=vault.seal(shouted, subject="courier"), note=command.order.note)


@depot.handle
async def scan(command: m.Scan) -> m.Scanned:
    job = command.job
    return m.Scanned(file=await blobs_for(job).put(Path(job.path), **{"subject": job.subject} if job.subject else {}))


@depot.handle
def print_out(command: m.Print) -> None:
    blobs_for(command.job).download(command.file, f"{command.job.path}.copy")
