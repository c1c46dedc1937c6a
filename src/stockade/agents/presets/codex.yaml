about: Codex
program: codex
install: npm install --global @openai/codex
arguments: [--dangerously-bypass-approvals-and-sandbox]  # Its own sandbox cannot start inside ours.
apis:
  - key: OPENAI_API_KEY
    url: https://api.openai.com/v1
    url-variable: OPENAI_BASE_URL
    http:
      - allow: ["GET,POST /responses", POST /responses/compact, GET /models]
    url-arguments: [--config, 'openai_base_url="{{url}}"']
rules:
  - allow: raw.githubusercontent.com:443
    http:
      - allow: GET /openai/codex/main/announcement_tip.toml
  - deny: ab.chatgpt.com
    quiet: true
login-files:
  .codex/auth.json: |
    {"auth_mode": "apikey", "OPENAI_API_KEY": "{{OPENAI_API_KEY}}"}
files:
  .codex/config.toml: |
    check_for_update_on_startup = false

    [features]  # These fetch catalogues from other hosts.
    plugins = false
    apps = false
    api_key_model_discovery = false

    [analytics]
    enabled = false

    [projects.{{workdir}}]
    trust_level = "trusted"
