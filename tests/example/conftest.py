import pytest


@pytest.fixture(autouse=True)
def ledgers(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_LEDGERS", str(tmp_path / "ledgers"))
