"""Starting runs, sending messages, and asking trackers about runs."""

from sagabus.client.blocking import BlockingClient, BlockingRun
from sagabus.client.client import Client
from sagabus.client.runs import Run
from sagabus.client.subscriptions import Received

__all__ = ["BlockingClient", "BlockingRun", "Client", "Received", "Run"]
