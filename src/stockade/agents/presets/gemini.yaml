about: Gemini CLI
program: gemini
install: npm install --global @google/gemini-cli
arguments: [--yolo, --skip-trust]  # The sandbox is the boundary.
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
  .gemini/no-web-search.toml: |
    [[rule]]
    toolName = "google_web_search"
    decision = "deny"
    priority = 999
files:  # With `directWebFetch` it fetches a page itself, under the sandbox's rules, and does not have the provider do so.
  .gemini/settings.json: |
    {
      "security": {"auth": {"selectedType": "gemini-api-key"}},
      "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
      "experimental": {"directWebFetch": true},
      "privacy": {"usageStatisticsEnabled": false}
    }
