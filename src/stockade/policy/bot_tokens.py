"""Bot tokens, the one kind of key that rides in a request's path. For the proxy's filters, records and placeholders."""

import re

SHAPE = re.compile(r"([0-9]{5,16}):[\w-]{30,}", re.ASCII)
# The first segment, or the one after /file, from which uploads are fetched.
IN_PATH = re.compile(r"((?:/file)?/bot)([0-9]+(?::|%3[aA])[^/]+)")
ANYWHERE = re.compile(r"(?i)/bot([0-9]+:[^/]+)")  # In a decoded path, however a server may tidy that.


def masked(path: str) -> str:
    return re.sub(r"(?i)(/bot[0-9]+(?::|%3a))[^/]+", r"\1***", path)
