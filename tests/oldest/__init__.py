"""The tests that use Kafka, on the oldest release that sagabus supports. As a pytest plug-in, it selects them."""


def pytest_collection_modifyitems(items):
    """Tests without Kafka, or with a broker of their own, would only repeat what `make test` does."""
    items[:] = [item for item in items if _uses_the_given_brokers(item) or item.path.name == "checks.py"]


def _uses_the_given_brokers(item) -> bool:
    # The conformance tests choose their log by a parameter.
    return "broker" in item.fixturenames or (hasattr(item, "callspec") and item.callspec.params.get("bench") == "kafka")
