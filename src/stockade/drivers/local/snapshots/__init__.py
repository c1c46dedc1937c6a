"""Snapshots of local sandboxes, kept as read-only overlayfs layers under STOCKADE_HOME.
It follows no link of a sandbox's, and copies nothing that overlayfs or the host would act on."""
