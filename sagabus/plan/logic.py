"""Statements about which steps fail, in a form where equal statements are equal numbers (a binary decision diagram).

Trying every combination of failures would double the work with each fallback in a plan.
"""

NEVER, ALWAYS = 0, 1


class Logic:
    def __init__(self) -> None:
        # Each statement is (variable, the statement if it is false, the statement if it is true).
        self._statements = [(-1, NEVER, NEVER), (-1, ALWAYS, ALWAYS)]
        self._numbers: dict[tuple[int, int, int], int] = {}
        self._chosen: dict[tuple[int, int, int], int] = {}

    def variable(self, index: int) -> int:
        return self._number(index, NEVER, ALWAYS)

    def both(self, a: int, b: int) -> int:
        return self._choose(a, b, NEVER)

    def either(self, a: int, b: int) -> int:
        return self._choose(a, ALWAYS, b)

    def without(self, a: int, b: int) -> int:
        return self._choose(b, NEVER, a)

    def _choose(self, test: int, then: int, otherwise: int) -> int:
        if test in (NEVER, ALWAYS) or then == otherwise:
            return then if test else otherwise
        key = test, then, otherwise
        if key not in self._chosen:
            top = max(self._statements[part][0] for part in key)
            low, high = ([self._given(part, top, side) for part in key] for side in (1, 2))
            self._chosen[key] = self._number(top, self._choose(*low), self._choose(*high))
        return self._chosen[key]

    def _given(self, statement: int, variable: int, side: int) -> int:
        return self._statements[statement][side] if self._statements[statement][0] == variable else statement

    def _number(self, variable: int, low: int, high: int) -> int:
        if low == high:
            return low
        if (key := (variable, low, high)) not in self._numbers:
            self._numbers[key] = len(self._statements)
            self._statements.append(key)
        return self._numbers[key]
