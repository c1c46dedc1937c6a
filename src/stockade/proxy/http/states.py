"""The states that one HTTP request passes through in the proxy, and the only ways from one to the next."""

from enum import IntEnum, auto


class State(IntEnum):
    """Where an `HttpRelay` is, between the request's head and the response's end."""

    READING = auto()  # Its head has arrived, and is being judged.
    INSPECTING = auto()  # A filter reads the start of its body, for facts that the policy needs.
    ASKING = auto()  # It waits for a person's answer.
    WAITING = auto()  # It waits for its count against a rate or a budget, and for what a signer needs.
    CONNECTING = auto()  # The origin's name is looked up and dialled. Until here, nothing of it has left.
    SENT = auto()  # It was judged once more and recorded, and its head has gone to the origin.
    RESPONDING = auto()  # The origin's response is on its way to the client.
    REFUSED = auto()  # The proxy answers in the origin's place, with a denial or a failure.
    DONE = auto()  # All that it held is released.


# A client can leave, and a halt or a new policy can strike, at any moment.
_ENDINGS = {State.REFUSED, State.DONE}

TRANSITIONS: dict[State, set[State]] = {
    # Straight to SENT is the common case: there is nothing to wait for, and a connection is idle.
    State.READING: {State.INSPECTING, State.ASKING, State.WAITING, State.CONNECTING, State.SENT, *_ENDINGS},
    State.INSPECTING: {State.ASKING, State.WAITING, *_ENDINGS},
    State.ASKING: {State.WAITING, *_ENDINGS},
    State.WAITING: {State.CONNECTING, *_ENDINGS},
    State.CONNECTING: {State.SENT, *_ENDINGS},
    # Back to READING when a reused connection turns out to be closed, or the origin says that it never began.
    State.SENT: {State.RESPONDING, State.READING, *_ENDINGS},
    # A response that has begun can be cut, and no longer replaced.
    State.RESPONDING: {State.DONE},
    State.REFUSED: {State.DONE},
    State.DONE: set(),
}


class IllegalTransition(Exception):
    """A bug in the proxy. It reaches the connection's outer edge, where nothing more passes."""
