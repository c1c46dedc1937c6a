"""The forward proxy: interception, HTTP rules and credentials."""
