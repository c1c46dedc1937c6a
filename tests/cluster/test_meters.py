"""A sandbox has one budget and one rate, whichever gateway its calls reach."""

import itertools
import json

import pytest

import lab

pytestmark = pytest.mark.slow
POLICY = {
    "rules": [
        {"allow": "llm.example.com", "model": {"api": "anthropic"}},
        {"allow": "api.example.com", "rate": "3/hour"},
    ]
}
PROMPT = json.dumps({"model": "mock", "max_tokens": 500, "messages": []})
REPLY = json.dumps({"usage": {"input_tokens": 70, "output_tokens": 30}}).encode()


def test_a_budget_and_a_rate_hold_across_both_gateways(new_box, internet, curl_at_each_gateway):
    internet.route("/v1/messages", lambda _, sock: sock.sendall(lab.response(REPLY)))
    gateways = curl_at_each_gateway(box := new_box(policy=POLICY, budget=250))
    assert len(gateways) == 2

    def outcomes(*arguments):
        shown = "-o", "/dev/null", "-w", "%{http_code} %header{stockade-reason}"
        return [curl(*shown, *arguments).stdout.strip() for curl in itertools.islice(itertools.cycle(gateways), 6)]

    assert outcomes("https://llm.example.com/v1/messages", "--json", PROMPT) == ["200"] * 3 + ["400 budget"] * 3
    assert outcomes("https://api.example.com/") == ["200"] * 3 + ["429 rate"] * 3
    assert len(internet.requests) == 6
    assert box.info()["tokens"] == {"input": 210, "output": 90, "cached": 0, "estimated": 0, "calls": 3}
