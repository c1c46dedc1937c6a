from stockade.policy.calls import Call, RequestSummary
from stockade.policy.question_text import describe

CALL = Call("a.test", 443)


def request(body, identity):
    return RequestSummary("POST", "/", None, "accept: */*", body, len(body), True, identity)


def test_long_bodies_show_the_place_where_they_part():
    both = [request(f"{'a' * 3000} amount={amount} {'z' * 3000}", amount) for amount in ("10", "99")]

    lines = [describe(CALL, each, both) for each in both]

    assert ("amount=10" in lines[0], "amount=99" in lines[1], max(map(len, lines)) < 400) == (True, True, True)


def test_difference_that_cannot_be_shown_is_named():
    both = [request("password=***", each) for each in "ab"]

    assert describe(CALL, both[0]) == "POST a.test:443/ body: password=*** (12 bytes)"
    assert "differs from another in a part that is masked" in describe(CALL, both[0], both)
