about: Codex
program: codex
install: npm install --global @openai/codex
arguments: [--dangerously-bypass-approvals-and-sandbox]  # Its own sandbox cannot start inside ours.
apis:
  - key: OPENAI_API_KEY
    url: https://api.openai.com/v1
    url-variable: OPENAI_BASE_URL
    model: {api: openai}
    url-arguments: [--config, 'openai_base_url="{{url}}"']
with-web-search:
  arguments: [--config, 'web_search="live"']
  http:
    - allow: POST /alpha/search  # Its newer models search with a call of their own.
without-web-search:
  arguments: [--config, 'web_search="disabled"']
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
