import sys

import pytest

from sagabus.broker import free_ports
from sagabus.cli import COMMANDS
from tests.cli.terminal import call, spawn


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_no_flag_for_a_secret(command):
    help = call(command, "--help").ok().out
    assert help.startswith(f"Usage: sagabus {command} ")
    assert "--sasl-password" not in help and "--sasl-token" not in help


def test_the_list_of_commands_imports_none_of_them():
    script = "import sys, atexit, sagabus.cli as c; atexit.register(lambda: print(*sys.modules)); c.main()"
    words = set(spawn("--help", program=[sys.executable, "-c", script]).ok().out.split())
    assert words >= {*COMMANDS, "sagabus.cli"}
    assert not words & {"faust", *(f"sagabus.cli.{target.partition(':')[0]}" for target, _ in COMMANDS.values())}


def test_a_mistyped_command_gets_a_suggestion():
    ran = call("shwo")
    assert ran.status == 2 and "Did you mean 'show'" in ran.err


def test_a_flag_wins_over_its_variable(desk):
    assert call(
        "list", "job", "--namespace", desk.settings.namespace, **desk.variables | {"SAGABUS_NAMESPACE": "x"}
    ).ok()
    call("list", "job", **desk.variables | {"SAGABUS_NAMESPACE": "nowhere"}).fails(3, 'namespace "nowhere"')


def test_a_flag_that_is_left_out_does_not_turn_tls_off(desk):
    assert call("list", "job", **desk.variables, SAGABUS_TLS="true").status == 5


def test_a_bad_setting_is_named_without_its_value():
    ran = call("list", "job", "--brokers", "kafka://me:hunter2@127.0.0.1:1")
    ran.fails(2, "SAGABUS_BROKERS")
    assert "hunter2" not in ran.err


def test_no_broker_at_that_address():
    address = f"127.0.0.1:{free_ports(1)[0]}"
    call("send", "job.open", "{}", "--brokers", address).fails(5, address)
