"""The two ways in which a call does not reach its origin: we said no, or the origin was not there."""

from stockade.policy.decision import Decision


class Refused(Exception):
    def __init__(self, decision: Decision) -> None:
        super().__init__(decision.describe())
        self.decision = decision


class Unreachable(Exception):
    pass


class NoSuchName(Unreachable):
    pass
