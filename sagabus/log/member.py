"""What a member of a group holds, and when it has news for the others, whichever log carries that."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from sagabus.log.assignment import NO_SHARE, Share, StandbyState, Standing


class Member(ABC):
    def __init__(self, host: str = "") -> None:
        self.share = NO_SHARE
        self.term = 0
        self.error: Exception | None = None
        self._held: set[int] = set()
        self._standbys: Mapping[int, StandbyState] = {}
        self._told, self._retiring, self._host = Standing(), False, host

    @abstractmethod
    def _rebalance(self) -> None:
        """Have the group share its partitions out again."""

    def release(self, partition: int) -> None:
        if partition in self._held and partition not in self.share.assigned:
            self._held.remove(partition)
            self._rebalance()

    def stand_by(self, standbys: Mapping[int, StandbyState]) -> None:
        self._standbys = standbys
        if not self._retiring and self._standing().is_news_since(self._told):
            self._rebalance()

    def retire(self) -> None:
        self._retiring, self.share = True, NO_SHARE

    def tell(self) -> Standing:
        """Its part in a rebalance."""
        self._told = self._standing()
        return self._told

    def _accept(self, share: Share) -> None:
        self.share = NO_SHARE if self._retiring else share
        self._held |= share.assigned

    def _lose_all(self) -> None:
        """The group has dropped it."""
        self.share = NO_SHARE
        self._held.clear()
        self.term += 1

    def _standing(self) -> Standing:
        def those(state: StandbyState) -> frozenset[int]:
            return frozenset(partition for partition, each in self._standbys.items() if each == state)

        serving, releasing = self.share.assigned & self._held, frozenset(self._held - self.share.assigned)
        standbys = those("warm"), those("warming"), those("failing")
        return Standing(serving, releasing, *standbys, self._retiring, self._host)
