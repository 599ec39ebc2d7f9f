from django.db import models


class Account(models.Model):
    id = models.TextField(primary_key=True)
    cents = models.BigIntegerField()

    class Meta:
        db_table = "accounts"


class Balance(models.Model):
    id = models.IntegerField(primary_key=True)
    cents = models.IntegerField()
    lowest = models.IntegerField()

    class Meta:
        db_table = "balances"
        managed = False
