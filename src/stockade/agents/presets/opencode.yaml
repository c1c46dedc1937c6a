about: OpenCode
program: opencode
install: npm install --global opencode-ai
apis:
  - key: ANTHROPIC_API_KEY
    url: https://api.anthropic.com/v1
    url-variable: ANTHROPIC_BASE_URL
    model: {api: anthropic}
  - key: OPENAI_API_KEY
    url: https://api.openai.com/v1
    url-variable: OPENAI_BASE_URL
    model: {api: openai}
env:
  OPENCODE_PERMISSION: '{"*": "allow"}'  # The sandbox is the boundary.
  OPENCODE_DISABLE_AUTOUPDATE: "1"
  OPENCODE_DISABLE_MODELS_FETCH: "1"  # It has a list of its own.
