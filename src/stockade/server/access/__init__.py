"""Who may call the API: tokens and their roles, and single sign-on for people and workloads.
It touches the store, and calls the issuers that are configured."""
