"""What `stockade policy` does with a policy and with records: learn, explain and replay.
Pure, like the rest of `policy`. No request's path leads through here."""
