"""The only way out: resolve a name, guard the address, connect, and count the connection.
It asks the policy and writes records. It never sees a credential."""
