"""Compares absolute paths as text. It touches no file."""


def lies_in(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or beneath it. Both are absolute and normalised."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")
