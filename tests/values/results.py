"""A saga that does nothing but return a value."""

from tests.cases.kit import job


def returning(annotation, value):
    def result() -> annotation:
        return value

    saga = job()
    saga.sleep(1)
    saga.result(result)
    return saga
