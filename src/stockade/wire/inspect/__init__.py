"""Reads what the bodies of model APIs, GraphQL and MCP mean, for the proxy's inspectors. It is pure, and it refuses
whatever an origin could read in another way than it does."""
