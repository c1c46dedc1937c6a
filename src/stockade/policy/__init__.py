"""Names, paths, rules, grants and the address guard: values in, decisions out.
It opens no connection and no database."""
