"""Keys in real databases. Each `Vault` has connections of its own, as one in another process would."""

import asyncio
import base64
import enum
import hashlib
import os
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import pytest
from pydantic import SecretStr
from sqlalchemy import create_engine, inspect, text
from sqlalchemy.ext.asyncio import create_async_engine

from sagabus import BadInput, Forgotten, Inaccessible, Sealed, Unreachable, Vault
from sagabus.broker import HOST
from sagabus.wire.sealed import MADE_UP, Token
from tests.cli.terminal import call, spawn
from tests.sealed.kit import HOME, new_key, tampered, told
from tests.support import until

OLD, NEW = new_key(), new_key()


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database().replace(":", "+psycopg:", 1)


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/vault.db"


@pytest.fixture(params=["postgres_url", "sqlite_url"])
def url(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def engine(url):
    yield (engine := create_engine(url))
    engine.dispose()


def test_forgetting_reaches_every_process_and_no_other_subject(url, engine):
    here, there = Vault(engine, keys=[OLD]), Vault(url, keys=OLD)
    ann, bob = (here.seal(HOME, subject=each) for each in ("ann@example.com", "bob"))
    assert there.open(ann) == HOME and ann != bob
    assert (here.forget("ann@example.com"), here.forget("ann@example.com")) == (True, False)
    with engine.connect() as db:
        assert db.scalars(text("SELECT subject FROM sagabus_vault_keys WHERE subject IS NOT NULL")).all() == ["bob"]

    again = there.seal(HOME, subject="ann@example.com")
    assert here.open(again) == there.open(bob) == HOME
    for vault in here, there:
        with pytest.raises(Forgotten):
            vault.open(ann)


def test_sqlite_keeps_no_trace_of_a_forgotten_subject(sqlite_url, tmp_path):
    vault = Vault(sqlite_url, keys=[OLD])
    vault.seal(HOME, subject="ann@example.com")
    assert b"ann@" in (tmp_path / "vault.db").read_bytes()
    vault.forget("ann@example.com")
    assert b"ann@" not in (tmp_path / "vault.db").read_bytes()


def test_those_who_make_the_tables_and_a_key_at_once_agree(url):
    together = threading.Barrier(4)

    def seal(vault):
        return [together.wait(60) * 0 or vault.seal(HOME, subject=subject) for subject in range(5)]

    with ThreadPoolExecutor(4) as threads:
        first, *others = threads.map(seal, [Vault(url, keys=[OLD]) for _ in range(4)])
    assert others == [first] * 3 and len(set(first)) == 5


async def test_an_async_engine_serves_any_loop_and_any_thread(url):
    engine = create_async_engine(url.replace("psycopg", "asyncpg").replace("sqlite:", "sqlite+aiosqlite:"))
    vault = Vault(engine, keys=[OLD])

    async def opened():
        return await vault.open(sealed)

    sealed, *others = await asyncio.gather(*(vault.seal(HOME, subject="c7") for _ in range(8)))
    assert others == [sealed] * 7
    assert await asyncio.to_thread(vault.open, sealed) == await asyncio.to_thread(asyncio.run, opened()) == HOME
    assert await vault.forget("c7")
    with pytest.raises(Forgotten):
        await vault.open(sealed)


def test_a_forked_child_has_threads_and_connections_of_its_own(postgres_url):
    script = """if True:
        import asyncio, os
        from sagabus import Vault
        vault = Vault()
        async def round_trip():
            return await vault.open(await vault.seal("a", subject=1))
        asyncio.run(round_trip())
        if os.fork():
            os.wait()
        print(asyncio.run(round_trip()))"""
    variables = {"SAGABUS_VAULT_URL": postgres_url.replace("psycopg", "asyncpg"), "SAGABUS_VAULT_KEYS": OLD}
    assert spawn(script, program=[sys.executable, "-c"], **variables).ok().out == "a\na\n"


def test_an_empty_or_another_database_is_not_taken_for_forgetting(url, engine, vault):
    foreign, here = vault.seal(HOME, subject="c7"), Vault(url, keys=[OLD])
    for attempt in lambda: here.open(foreign), lambda: here.forget("c7"), here.rewrap:
        with pytest.raises(Inaccessible, match="holds no vault"):
            attempt()
    assert inspect(engine).get_table_names() == []
    here.seal(HOME, subject="c7")
    for sealed in foreign, Sealed(sealed=str(Token(MADE_UP, b"123"))):
        with pytest.raises(Inaccessible, match="has not forgotten it"):
            here.open(sealed)


def test_a_wrong_master_key_is_named_and_seals_nothing(url):
    right, wrong = Vault(url, keys=[OLD]), Vault(url, keys=[NEW])
    sealed = right.seal(HOME, subject="c7")
    needed = hashlib.sha256(base64.b64decode(OLD)).hexdigest()[:16]
    for attempt in lambda: wrong.open(sealed), lambda: wrong.seal(HOME, subject="c8"), wrong.rewrap:
        with pytest.raises(Inaccessible, match=f"needs master key {needed}") as error:
            attempt()
        assert NEW not in told(error.value)
    assert right.open(right.seal(HOME, subject="c8")) == HOME


def test_a_changed_ciphertext_or_key_is_named(url, engine):
    vault = Vault(url, keys=[OLD])
    ann, bob = vault.seal(HOME, subject="ann"), vault.seal(HOME, subject="bob")
    moved = Token(Token.parse(bob.sealed).key_id, Token.parse(ann.sealed).data)
    for changed in tampered(ann), Sealed(sealed=str(moved)), Sealed(sealed=ann.sealed[:40]):
        with pytest.raises(Inaccessible, match="was changed after it was sealed"):
            vault.open(changed)
    with engine.begin() as db:
        db.execute(text("UPDATE sagabus_vault_keys SET wrapped = :cut WHERE subject = 'ann'"), {"cut": b"a"})
    with pytest.raises(Inaccessible, match="changed in the vault's table"):
        vault.open(ann)
    with pytest.raises(Inaccessible, match="1 keys were wrapped again, and 1 were not"):
        Vault(url, keys=[NEW, OLD]).rewrap()


def test_after_a_rotation_the_old_key_can_go(url, monkeypatch):
    monkeypatch.setattr("sagabus.vault.tables._PAGE", 2)
    old, both, new = (Vault(url, keys=keys) for keys in ([OLD], f"{NEW}, {OLD}\n", [NEW]))
    gone, *kept = (old.seal(HOME, subject=each) for each in range(5))
    old.forget(0)
    kept.append(both.seal(HOME, subject=5))
    assert old.open(kept[-1]) == HOME  # a process that the deploy has yet to reach

    assert (both.rewrap(), both.rewrap()) == (5, 0)
    assert [new.open(each) for each in kept] == [HOME] * 5 and new.seal(HOME, subject=1) == kept[0]
    with pytest.raises(Forgotten):
        new.open(gone)
    for attempt in lambda: old.open(kept[0]), lambda: old.seal(HOME, subject=6):
        with pytest.raises(Inaccessible, match="needs master key"):
            attempt()


@pytest.mark.parametrize("url", ["postgres_url"], indirect=True)
class TestRaces:
    """A transaction that is held open stops one side at the worst moment."""

    def meanwhile(self, engine, statement, work, **parameters):
        with ThreadPoolExecutor(1) as thread, engine.connect() as db:
            db.execute(text(statement), parameters)
            done = thread.submit(work)
            until(lambda: done.done() or db.scalar(text("SELECT count(*) FROM pg_locks WHERE NOT granted")))
            db.commit()
            return done.result()

    def test_a_rewrap_does_not_bring_a_forgotten_key_back(self, engine):
        vault = Vault(engine, keys=[NEW, OLD])
        sealed = Vault(engine, keys=[OLD]).seal(HOME, subject="c7")
        erase = "UPDATE sagabus_vault_keys SET subject = NULL, master = NULL, wrapped = NULL"
        assert self.meanwhile(engine, erase, vault.rewrap) == 0
        with pytest.raises(Forgotten):
            vault.open(sealed)

    def test_no_key_is_added_under_a_master_key_that_is_being_replaced(self, engine):
        vault = Vault(engine, keys=[OLD, NEW])
        vault.seal(HOME, subject="c7")
        new = hashlib.sha256(base64.b64decode(NEW)).hexdigest()[:16]
        move = "UPDATE sagabus_vault SET master = :new"
        sealed = self.meanwhile(engine, move, lambda: vault.seal(HOME, subject="c8"), new=new)
        assert Vault(engine, keys=[NEW]).open(sealed) == HOME


def test_a_dropped_connection_is_not_noticed(postgres_url):
    vault, engine = Vault(postgres_url, keys=[OLD]), create_engine(postgres_url)
    sealed = vault.seal(HOME, subject="c7")
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid != pg_backend_pid()"
    with engine.connect() as db:
        assert db.scalar(text(f"SELECT pg_terminate_backend(pid, 60000) {others}"))
    engine.dispose()
    assert vault.open(sealed) == HOME


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
def test_a_database_that_is_down_is_named_without_secrets(driver):
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        vault = Vault(f"postgresql+{driver}://shop:hunter2@{HOST}:{closed.getsockname()[1]}/shop", keys=[OLD])
        with pytest.raises(Unreachable, match=r"shop:\*\*\*@.* cannot be used.*(refused|failed)") as error:
            vault.seal(HOME, subject="ann@example.com")
    assert "hunter2" not in told(error.value) and "ann@" not in told(error.value)


def test_a_subject_has_one_spelling(vault):
    class Who(enum.StrEnum):
        ANN = "ann"

    id = UUID(int=0xABC)
    for one, other in (7, "7"), (id, str(id).upper()), (id, id.hex), (Who.ANN, "ann"), ("Jos\u00e9", "Jose\u0301"):
        assert vault.seal(1, subject=one) == vault.seal(1, subject=other)
    for subject in None, True, "", "ann ", "a\0", "\ufeffann", "a" * 321, b"ann":
        with pytest.raises(BadInput, match="A subject"):
            vault.seal(1, subject=subject)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_a_subject_is_forgotten_even_if_nobody_awaits_that(vault):
    sealed = await vault.seal(1, subject="c7")
    vault.forget("c7")
    with pytest.raises(Forgotten):
        async with asyncio.timeout(60):
            while await vault.open(sealed):
                pass


def test_keys_are_read_as_settings_and_files_hold_them(sqlite_url):
    sealed = Vault(sqlite_url, keys=[OLD]).seal(1, subject="c7")
    for keys in SecretStr(f"{NEW},{OLD}"), [SecretStr(OLD)], f'"{NEW}, {OLD}"', f"\ufeff{OLD}\r\n":
        assert Vault(sqlite_url, keys=keys).open(sealed) == 1


def test_bad_settings_are_refused_at_once(sqlite_url, monkeypatch):
    for name in "SAGABUS_VAULT_URL", "SAGABUS_VAULT_KEYS":
        monkeypatch.delenv(name, raising=False)
    for database, keys, saying in [
        (sqlite_url, None, "no master key"),
        (None, [OLD], "no database"),
        (sqlite_url, [OLD, "hunter2"], "Master key 2 is not 32 bytes"),
        (sqlite_url, [OLD, None], "not NoneType"),
        (sqlite_url, os.urandom(32).hex(), "Master key 1 is not 32 bytes"),
        ("sqlite://", [OLD], "in_memory"),
        ("shop:hunter2@db", [OLD], "or a URL such as"),
    ]:
        with pytest.raises((BadInput, Inaccessible), match=saying) as error:
            Vault(database, keys=keys)
        assert "hunter2" not in str(error.value)


def test_the_command_line(sqlite_url):
    at = {"SAGABUS_VAULT_URL": sqlite_url}
    call("forget", "c7", "--yes").fails(1, "Set SAGABUS_VAULT_URL")
    call("forget", "c7", "--yes", **at).fails(1, "holds no vault")
    vault = Vault(sqlite_url, keys=[OLD, NEW])
    gone, kept = (vault.seal(HOME, subject=each) for each in ("c7", "c8"))

    call("forget", "C7", "--yes", **at).fails(3, "Check its spelling")
    call("forget", "c7", **at).fails(4, "Add --yes")
    assert vault.open(gone) == HOME
    assert call("forget", "c7", "--yes", "--json", **at).json == {"forgotten": True}
    with pytest.raises(Forgotten):
        vault.open(gone)

    call("rewrap", SAGABUS_VAULT_KEYS=NEW, **at).fails(1, "needs master key")
    assert "put the new key first" in call("rewrap", SAGABUS_VAULT_KEYS=f"{OLD},{NEW}", **at).ok().out
    assert "Wrapped 1 key again" in call("rewrap", SAGABUS_VAULT_KEYS=f"{NEW},{OLD}", **at).ok().out
    assert Vault(sqlite_url, keys=[NEW]).open(kept) == HOME
