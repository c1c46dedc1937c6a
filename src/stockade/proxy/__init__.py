"""All that reads a sandbox's traffic. It runs without privileges, in a worker or in a gateway replica.
It knows no database and no driver: the server sends it grants, and it spools records."""
