"""No cluster and no container engine is at hand, so these hold the files against the program that they start."""

import re

import pytest
import typer
import yaml

from sagabus import Settings
from sagabus.cli import app
from sagabus.worker.session import DRAIN_MS
from tests.support.processes import ROOT

FOLDER = ROOT / "deploy/kubernetes"
KUSTOMIZATION = yaml.safe_load((FOLDER / "kustomization.yaml").read_text())
OBJECTS = [each for name in KUSTOMIZATION["resources"] for each in yaml.safe_load_all((FOLDER / name).read_text())]
WORKLOADS = [each for each in OBJECTS if "template" in each["spec"]]
SCRAPING = (FOLDER / "prometheus.yml").read_text()
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()

each_pod = pytest.mark.parametrize("pod", [each["spec"]["template"]["spec"] for each in WORKLOADS])


def parsed(arguments):
    group = typer.main.get_group(app)
    name, command, rest = group.resolve_command(typer.Context(group), arguments)
    return command.make_context(name, rest).params


@each_pod
def test_the_program_takes_its_arguments_and_listens_where_it_is_probed(pod):
    (container,) = pod["containers"]
    given = dict(each.split("=") for each in KUSTOMIZATION["configMapGenerator"][0]["literals"])
    given |= {each["name"]: each["value"] for each in container["env"] if "value" in each}
    settings = Settings(**{name.removeprefix("SAGABUS_").lower(): value for name, value in given.items()})
    options = parsed(container["args"])
    (port,) = container["ports"]
    listens = options.get("host", settings.metrics_host), options.get("port", settings.metrics_port)
    assert listens == ("0.0.0.0", port["containerPort"])
    for probe, path in {"startupProbe": "/healthz", "livenessProbe": "/healthz", "readinessProbe": "/readyz"}.items():
        assert container[probe]["httpGet"] == {"path": path, "port": port["name"]}
    assert pod["terminationGracePeriodSeconds"] > options.get("grace", DRAIN_MS / 1000)


@each_pod
def test_the_state_folder_is_a_volume_of_the_image_s_user(pod):
    (mount,) = [each for each in pod["containers"][0]["volumeMounts"] if each["name"] == "state"]
    assert f"SAGABUS_STATE_DIR={mount['mountPath']}\n" in DOCKERFILE
    assert f"USER {pod['securityContext']['runAsUser']}\n" in DOCKERFILE


@each_pod
def test_there_is_a_temporary_folder_although_the_root_is_read_only(pod):
    mounts = {each["mountPath"]: each for each in pod["containers"][0]["volumeMounts"]}
    assert not mounts["/tmp"].get("readOnly")
    assert "emptyDir" in next(each for each in pod["volumes"] if each["name"] == mounts["/tmp"]["name"])


def test_prometheus_reaches_pods_that_are_not_ready():
    services = {each["metadata"]["name"]: each["spec"] for each in OBJECTS if each["kind"] == "Service"}
    scraped = re.findall(r"(\w+)\.default\.svc", SCRAPING)
    assert {name: services[name].get("publishNotReadyAddresses") for name in scraped} == {
        "workers": True,
        "monitor": True,
    }


def test_prometheus_is_given_only_the_view_token():
    variables = [
        each for workload in WORKLOADS for each in workload["spec"]["template"]["spec"]["containers"][0]["env"]
    ]
    secret = re.search(r"the Secret (\S+) mounted", SCRAPING)[1]
    held = [
        each["name"] for each in variables if each.get("valueFrom", {}).get("secretKeyRef", {}).get("name") == secret
    ]
    assert held == ["SAGABUS_MONITOR_VIEW_TOKEN"]


def test_every_selector_finds_its_pods():
    pods = [each["spec"]["template"]["metadata"]["labels"] for each in WORKLOADS]
    for each in OBJECTS:
        selector = each["spec"]["selector"]
        assert sum(selector.get("matchLabels", selector).items() <= labels.items() for labels in pods) == 1


def test_what_the_image_copies_and_compose_mounts_exists():
    copied = [path for line in re.findall(r"^COPY (\w.*) \S+$", DOCKERFILE, re.MULTILINE) for path in line.split()]
    mounted = re.findall(r"- \./([^:]+):", (ROOT / "docker-compose.kafka.yml").read_text())
    assert {"sagabus", "deploy/alerts.yml"} <= {*copied, *mounted}
    assert [path for path in copied + mounted if not (ROOT / path).exists()] == []
