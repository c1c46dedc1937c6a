"""Names, paths, rules and the address guard. Pure: values in, decisions out, and no I/O."""
