"""A Django project, whose `check_*.py` are tests. `tests/sql/test_django.py` runs them under pytest-django."""
