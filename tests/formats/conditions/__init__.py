import pytest

pytest.register_assert_rewrite("tests.formats.conditions.verdict")
