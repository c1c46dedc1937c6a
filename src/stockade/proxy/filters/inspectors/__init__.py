"""The filters that read a request's body for the policy: git pushes, model APIs, GraphQL and MCP. Their parsers are in
`wire`, and `chain` says which request gets which."""
