"""What stands next to a sandbox: firewall rules, the DNS stub and classification. Holds no secret."""
