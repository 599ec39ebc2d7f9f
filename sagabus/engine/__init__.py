"""(plan, run, input, now) -> (run, messages, wake time). No I/O, clock or chance.

An input changes the run and names the steps to look at again, in `run.todo`. A look does whatever the step is ready
for, so looking twice is harmless. It calls users' functions before it changes anything, so one that raises leaves the
run as it was, with the step still to be looked at.
"""
