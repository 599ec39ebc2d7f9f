LEAP_DAYS = "0 9 29 2 *"


def test_a_schedule_is_kept_while_the_tracker_is_down_and_named_when_it_is_replaced(empty):
    def schedule(cron, *options):
        return empty("schedule", "leap", "job.open", "{}", "--cron", cron, *options)

    empty.processes.start("tests.cli.desk").wait_ready().stop()
    schedule(LEAP_DAYS, "--timeout", 3).fails(5, "The request is kept")
    empty.processes.start("tests.cli.desk").wait_ready()
    assert f"It replaces one with '{LEAP_DAYS}' in UTC" in schedule("0 10 29 2 *").ok().err
    assert "replaces" not in schedule("0 10 29 2 *").ok().err
