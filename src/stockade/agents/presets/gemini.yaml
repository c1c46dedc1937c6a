about: Gemini CLI
program: gemini
install: npm install --global @google/gemini-cli
arguments: [--yolo, --skip-trust]  # The sandbox is the boundary.
apis:
  - key: GEMINI_API_KEY
    url: https://generativelanguage.googleapis.com
    url-variable: GOOGLE_GEMINI_BASE_URL
    http:
      - allow: ["GET,POST /v1beta/models/*", GET /v1beta/models]
rules:
  - deny: play.googleapis.com
    quiet: true
inherit: [GEMINI_MODEL]
env:
  GEMINI_SANDBOX: "false"
files:
  .gemini/settings.json: |
    {
      "security": {"auth": {"selectedType": "gemini-api-key"}},
      "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
      "privacy": {"usageStatisticsEnabled": false}
    }
