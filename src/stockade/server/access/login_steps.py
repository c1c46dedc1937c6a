"""What the steps of a person's login give to the routes. Apart from `people`, whose libraries few servers need."""

from dataclasses import dataclass

from stockade.model.errors import Forbidden


class LoginRefused(Forbidden):
    """`People` records these in the audit trail, with the user if the provider has vouched for one."""

    def __init__(self, message: str, user: str | None = None) -> None:
        super().__init__(message)
        self.user = user


@dataclass
class DeviceLogin:
    """A login that waits for a person to open `url`, and to confirm `user_code` there."""

    device_code: str
    user_code: str
    url: str
    interval: int  # Seconds between two questions whether that has happened.
    seconds: int


@dataclass
class Waiting:
    """The person has not confirmed the code yet."""

    slow_down: bool  # Ask five seconds less often.
