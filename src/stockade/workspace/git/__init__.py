"""Keeps a sandbox's own repository in step with the host's: refs, the index, settings, hooks and objects.
It runs git on the host's repository and on checked objects. The sandbox's it reads and writes only as files."""
