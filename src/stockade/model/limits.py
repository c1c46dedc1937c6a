"""Every bound and time-out, with its reason. docs/limits.md lists them for users."""

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

# Policies

POLICY_BYTES = 1 * MIB  # About 20,000 rules: a larger file is not a policy.
