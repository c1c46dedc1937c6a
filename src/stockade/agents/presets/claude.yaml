about: Claude Code
program: claude
install: npm install --global @anthropic-ai/claude-code
arguments: [--dangerously-skip-permissions]  # The sandbox is the boundary.
apis:
  - key: [ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN]
    url: https://api.anthropic.com
    url-variable: ANTHROPIC_BASE_URL
    model: {api: anthropic}
    http:
      - allow: [GET /api/claude_code/settings, GET /api/claude_code/policy_limits]  # What your organisation has set.
      - deny: ["* /api/event_logging/**", "* /api/eval/**", "* /api/claude_code/metrics", "* /api/hello"]
        quiet: true
without-web-search:
  arguments: [--disallowedTools=WebSearch]  # Without the `=`, it would take the words that follow too.
rules:
  - deny: [http-intake.logs.us5.datadoghq.com, browser-intake-us5-datadoghq.com, downloads.claude.ai]
    quiet: true
inherit: [ANTHROPIC_MODEL, ANTHROPIC_DEFAULT_OPUS_MODEL, ANTHROPIC_DEFAULT_SONNET_MODEL, ANTHROPIC_DEFAULT_HAIKU_MODEL]
env:
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
  CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"
  DISABLE_INSTALLATION_CHECKS: "1"  # It is installed in your home, and not in its own.
files:
  .claude.json: |
    {
      "hasCompletedOnboarding": true,
      "customApiKeyResponses": {"approved": ["{{ANTHROPIC_API_KEY:20}}"], "rejected": []},
      "projects": {{{workdir}}: {"hasTrustDialogAccepted": true}}
    }
  .claude/settings.json: |
    {"skipDangerousModePermissionPrompt": true, "sandbox": {"enabled": false}}
