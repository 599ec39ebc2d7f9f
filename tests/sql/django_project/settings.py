import os
from urllib.parse import urlsplit

_url = urlsplit(os.environ["DATABASE_URL"])
_postgresql = {
    "ENGINE": "django.db.backends.postgresql",
    "HOST": _url.hostname,
    "PORT": _url.port,
    "USER": _url.username,
    "NAME": _url.path[1:],
}

DATABASES = {
    "default": _postgresql | {"CONN_MAX_AGE": None, "ATOMIC_REQUESTS": True},
    "brief": _postgresql | {"TEST": {"MIRROR": "default"}},
    "pooled": _postgresql | {"TEST": {"MIRROR": "default"}, "OPTIONS": {"pool": {"min_size": 1, "max_size": 2}}},
    "sqlite": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:", "TEST": {"DEPENDENCIES": []}},
}
INSTALLED_APPS = ["sagabus.django", "tests.sql.django_project.shop"]
LOGGING = {"version": 1}
ROOT_URLCONF = "tests.sql.django_project.shop.views"
SECRET_KEY = "for tests"
