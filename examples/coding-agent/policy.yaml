# The key is good for talking to the model, and for no other part of the API.
rules:
  - allow: api.anthropic.com
    http:
      - allow: POST /v1/messages
      - allow: POST /v1/messages/count_tokens
