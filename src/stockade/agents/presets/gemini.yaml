about: Gemini CLI
program: gemini
install: npm install --global @google/gemini-cli
# The sandbox is the boundary.
arguments: [--yolo, --skip-trust, --admin-policy, /home/sandbox/.gemini/no-web-fetch.toml]
apis:
  - key: GEMINI_API_KEY
    url: https://generativelanguage.googleapis.com
    url-variable: GOOGLE_GEMINI_BASE_URL
    model: {api: gemini}
without-web-search:
  arguments: [--admin-policy, /home/sandbox/.gemini/no-web-search.toml]
rules:
  - deny: play.googleapis.com
    quiet: true
inherit: [GEMINI_MODEL]
env:
  GEMINI_SANDBOX: "false"
login-files:
  .gemini/no-web-fetch.toml: |  # It would refuse each host, whose address in a sandbox is a reserved one.
    [[rule]]
    toolName = "web_fetch"
    decision = "deny"
    priority = 999
  .gemini/no-web-search.toml: |
    [[rule]]
    toolName = "google_web_search"
    decision = "deny"
    priority = 999
files:
  .gemini/settings.json: |
    {
      "security": {"auth": {"selectedType": "gemini-api-key"}},
      "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
      "privacy": {"usageStatisticsEnabled": false}
    }
