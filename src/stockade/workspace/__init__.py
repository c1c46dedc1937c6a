"""The host's side of a workspace: it keeps a sandbox's copy of a folder in step with it, and judges what crosses.
It runs as the folder's owner, and touches the folder, the copy and its own state. It knows no driver or server."""
