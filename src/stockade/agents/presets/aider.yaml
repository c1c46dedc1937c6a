about: Aider
program: aider
install: uv tool install --python 3.12 aider-chat
arguments: [--yes-always]  # The sandbox is the boundary.
apis:
  - key: ANTHROPIC_API_KEY
    url: https://api.anthropic.com
    url-variable: ANTHROPIC_BASE_URL
    model: {api: anthropic}
  - key: OPENAI_API_KEY
    url: https://api.openai.com/v1
    url-variable: OPENAI_BASE_URL
    model: {api: openai}
  - key: GEMINI_API_KEY
    url: https://generativelanguage.googleapis.com
    url-variable: GOOGLE_GEMINI_BASE_URL
    model: {api: gemini}
    url-env:
      GEMINI_API_BASE: "{{url}}/v1beta"
rules:
  - allow: raw.githubusercontent.com:443  # The models' prices and sizes.
    http:
      - allow: GET /BerriAI/litellm/main/model_prices_and_context_window.json
  - deny: us.i.posthog.com
    quiet: true
inherit: [AIDER_MODEL]
env:
  AIDER_ANALYTICS: "false"
  AIDER_CHECK_UPDATE: "false"
  AIDER_SHOW_RELEASE_NOTES: "false"
  LITELLM_LOCAL_MODEL_COST_MAP: "True"
  PYTHONPYCACHEPREFIX: /home/sandbox/.cache/python  # uv compiles nothing ahead, and its own folder is read-only.
