"""(plan, run, input, now) -> (run, messages, wake time). No I/O, clock or chance.

An input changes the run, and puts each step that it may have unblocked on `run.todo`. `drive` then advances those
steps. Advancing a step twice is harmless. Users' functions are called before anything is changed, so one that raises
leaves the run as it was, with its step still on `todo`.

Read `run` and `operation` first, for the states. `outcomes` has the rules for how an operation ends.
"""
