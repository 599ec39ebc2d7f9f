"""Long names, two reactions, and a participant that nobody runs."""

from sagabus import Command, Event, Saga


class Open(Command, type="ticket.open"):
    pass


class Escalated(Event, type="ticket.escalated"):
    pass


class Commented(Event, type="ticket.commented"):
    pass


class Closed(Event, type="ticket.closed"):
    pass


class Notify(Command, type="staff.notify"):
    pass


def page() -> Notify:
    return Notify()


def mail() -> Notify:
    return Notify()


LONG_NAMES = [f"ask_the_manager_of_the_{side}_warehouse_to_confirm_the_order" for side in ("north", "south")]

ticket = Saga("ticket", version="1.0.0", start=Open, overdue_after=1)
for name in LONG_NAMES:
    ticket.wait(Closed, name=name)
ticket.on(Escalated, page)
ticket.on(Commented, mail)
