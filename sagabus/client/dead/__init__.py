"""Dead letters as a work list: finding them, replaying or dismissing them, and seeing what came of it."""

from sagabus.client.dead.actions import Report, check_replayable, dismiss, replay, replay_named
from sagabus.client.dead.index import Index, services
from sagabus.client.dead.letter import Letter, State, details
from sagabus.client.dead.search import Page, Query, page

__all__ = [
    "Index",
    "Letter",
    "Page",
    "Query",
    "Report",
    "State",
    "check_replayable",
    "details",
    "dismiss",
    "page",
    "replay",
    "replay_named",
    "services",
]
