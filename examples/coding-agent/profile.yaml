policy: policy.yaml
secrets: [ANTHROPIC_API_KEY@api.anthropic.com]
env:
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"  # No updates or telemetry, which the policy would deny.
memory: 4Gi
rm: true
