import re
import subprocess

import pytest
import yaml

from sagabus.telemetry.metrics import COUNTERS, GAUGES, HISTOGRAMS
from tests.support import require
from tests.support.processes import ROOT
from tests.test_docs import anchors

DEPLOY = ROOT / "deploy"
RULES = yaml.safe_load((DEPLOY / "alerts.yml").read_text())["groups"][0]["rules"]
METRICS = {
    *(f"sagabus_{name}_total" for name in COUNTERS),
    *(f"sagabus_{name}" for name in (*GAUGES, *HISTOGRAMS)),
    *(f"sagabus_monitor_{name}" for name in ("behind_seconds", "service_state", "input_waiting")),
}


@pytest.mark.parametrize(
    "arguments",
    [
        "check config prometheus.yml",
        "check config --syntax-only kubernetes/prometheus.yml",
        "test rules alerts.test.yml",
    ],
)
def test_promtool_passes(arguments):
    done = subprocess.run([require("promtool"), *arguments.split()], cwd=DEPLOY, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_is_seen_to_fire():
    tests = yaml.safe_load((DEPLOY / "alerts.test.yml").read_text())["tests"]
    fired = {check["alertname"] for test in tests for check in test["alert_rule_test"] if check["exp_alerts"]}
    assert fired == {rule["alert"] for rule in RULES}


def test_every_alert_has_its_runbook_section_and_reads_real_metrics():
    for rule in RULES:
        page, _, anchor = rule["annotations"]["runbook_url"].partition("#")
        assert anchor in anchors(ROOT / page)
        assert rule["alert"] in (ROOT / page).read_text()
        assert {name.removesuffix("_count") for name in re.findall(r"sagabus_\w+", rule["expr"])} <= METRICS


def test_the_manual_lists_every_metric():
    assert set(re.findall(r"^\| `(sagabus_\w+)`", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE)) == METRICS
