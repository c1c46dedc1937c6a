"""Builds the rule for an exception, which allows one exact call that a sandbox's own rules would deny. Used by
`layers`.
"""

from dataclasses import replace

from stockade.model.errors import InvalidInput
from stockade.policy.calls import Call
from stockade.policy.git import GitRequest, GitRule, Service, repo_name
from stockade.policy.paths import PathPattern, RequestPath
from stockade.policy.patterns import HostPattern
from stockade.policy.rules import HttpRule, Rule

_WHERE = "exception"


def excepting(call: Call, rule: Rule | None) -> Rule:
    """What decides in place of `rule`, which was the deciding rule for the call's host and port."""
    if rule is None or not rule.allows:
        is_connection = call.port is not None and call.method is None
        rule = Rule(
            True, (HostPattern.parse(call.place),), _WHERE, http=None if is_connection else (), from_option=True
        )
    if call.port is None:
        return rule  # A lookup does not say what was wanted. The call that follows is denied, and its record does.
    if call.method is None or call.path is None:
        return replace(rule, ask_seconds=None)
    if not rule.judges_requests:
        return rule
    request = HttpRule(True, frozenset((call.method,)), PathPattern.exactly(call.path), _WHERE)
    return replace(rule, http=(request, *(rule.http or ())), git=_git_rules(rule, call.method, call.path))


def _git_rules(rule: Rule, method: str, path: str) -> tuple[GitRule, ...] | None:
    """The repository may be fetched. Last, so that it takes nothing from a rule that allows pushes."""
    try:
        request = GitRequest.of(method, RequestPath.parse(path))
    except InvalidInput:
        return rule.git
    if rule.git is None or request is None or request.service is not Service.FETCH:
        return rule.git
    return (*rule.git, GitRule(PathPattern.exactly(repo_name(request.repo.raw)), _WHERE))
