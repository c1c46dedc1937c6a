"""The host side of a workspace whose sandbox is on a remote server or a cluster. It runs on the client's machine.

host folder ◀── `stockade.workspace`, which judges ──▶ the copy ◀── the mirror ──▶ the sandbox's folder
"""
