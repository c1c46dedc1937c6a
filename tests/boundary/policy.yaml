# The policy of the sandbox that these tests share. Nothing under example.net is allowed.
rules:
  - deny: admin.example.com
  - allow: rules.example.com
    http:
      - deny: "* /admin/**"
      - allow: GET /**
      - allow: POST /issues
  - allow: ["direct.example.com", "*.direct.example.com"]
    transport: direct
  - allow: "*.example.com"
  - allow: secure.example.org:443
  - allow: "*-api.example.org"
  - allow: "[2001:db8:1::10]:8443"
  - allow: 169.254.77.7
  - deny: 198.18.0.12
