"""(plan, run, input, now) -> (run, messages, wake time). No I/O, clock or chance.

An input changes the run, and puts each step that it may have unblocked on `run.todo`. `drive` then advances those
steps. Advancing a step twice is harmless. A user's function is called before any change that a second try would
repeat. So if it raises, its step stays on `todo`, or its event in the queue, to be tried again.

Read `run` and `operation` first, for the states. `outcomes` has the rules for how an operation ends.
"""
