"""A saga that repeats its input's secret wherever a saga can."""

from typing import Literal

from sagabus import Command, Event, Failure, Lock, Participant, Retry, Saga


class Deposit(Command, type="vault.deposit"):
    secret: str
    owner: str = "nobody"
    fate: Literal["kept", "stuck"] = "kept"
    tags: dict[str, int] = {}


class Sealed(Event, type="clerk.sealed"):
    secret: str


class Turned(Failure, type="clerk.turned"):
    reason: str


class Seal(Command[Sealed], type="clerk.seal"):
    secret: str


class Unseal(Command, type="clerk.unseal"):
    secret: str


class Shelve(Command[Sealed | Turned], type="clerk.shelve"):
    deposit: Deposit


clerk = Participant("clerk")


@clerk.handle
async def on_seal(command: Seal) -> Sealed:
    return Sealed(secret=command.secret)


@clerk.handle
async def on_unseal(command: Unseal) -> None:
    raise ValueError(f"cannot unseal {command.secret}")


@clerk.handle
async def on_shelve(command: Shelve) -> Sealed | Turned:
    secret = command.deposit.secret
    return Sealed(secret=secret) if command.deposit.fate == "kept" else Turned(reason=secret)


def seal(deposit: Deposit) -> Seal:
    return Seal(secret=deposit.secret)


def unseal(deposit: Deposit) -> Unseal:
    return Unseal(secret=deposit.secret)


def shelve(deposit: Deposit) -> Shelve:
    return Shelve(deposit=deposit)


vault = Saga("vault", version="1.0.0", start=Deposit, index=["owner"])
vault.step(seal, compensate=unseal, compensation_retry=Retry.constant(1, 0.05))
vault.step(shelve)


@vault.result
def receipt(deposit: Deposit) -> str:
    return deposit.secret


class Knock(Command, type="door.knock"):
    pass


class Opened(Event, type="door.opened"):
    pass


door = Saga("door", version="1.0.0", start=Knock)
door.wait(Opened)


class Store(Command, type="safe.store"):
    secret: str


class Fetched(Event, type="safe.fetched"):
    secret: str


def secret_of(store: Store) -> str:
    return store.secret


safe = Saga("safe", version="1.0.0", start=Store)
safe.lock(Lock("drawer"), secret_of)
safe.wait(Fetched, key="secret", equals=secret_of)
