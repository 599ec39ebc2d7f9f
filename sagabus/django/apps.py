"""The Django app that holds the tables."""

from django.apps import AppConfig


class SagabusConfig(AppConfig):
    name = "sagabus.django"
    label = "sagabus"
