"""Learns from an index's own answers where it keeps its files, which is often another host."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable

from stockade.client.dependencies import cache
from stockade.client.dependencies.access import Access
from stockade.client.dependencies.host_tools import NoAnswer
from stockade.client.dependencies.urls import Index, Url
from stockade.model import limits

_KEPT_SECONDS = 30 * cache.DAY
_RETRY_SECONDS = 600  # After a failure. Without a network, each start would otherwise wait for it.
_SHARD = re.compile(r"[0-9a-f]+|.{1,2}")  # A folder that is named after a hash or a package's first letters.


def allow(access: Access, index: Index, find_files: Callable[[Index], Iterable[str]]) -> list[Url]:
    """Lets the folders be read in which the URLs from `find_files` lie, and returns them. A failure is a warning."""
    if index.url.is_local:
        return []
    key = ["downloads", access.tool, str(index.url), index.authorization is not None]
    known, is_fresh = cache.recall(key)
    folders, failure = known or ([], None)
    if not is_fresh:
        try:
            found = (folder_of(each, index.url) for each in find_files(index))
            folders, failure = list(dict.fromkeys(str(each) for each in found if each)), None
        except NoAnswer as error:
            failure = str(error)
        folders = folders[: limits.INDEX_DOWNLOAD_PLACES]
        cache.keep(key, [folders, failure], _RETRY_SECONDS if failure else _KEPT_SECONDS)
    if failure and not folders:
        access.warn(
            f"cannot learn where {index.url.origin} keeps {access.tool}'s files: {failure}; "
            "if a download is denied, allow its host"
        )
    urls = [url for url in map(Url.parse, folders) if url]
    access.read(*urls)
    return urls


def folder_of(file: str, index: Url) -> Url | None:
    """One level below what it shares with the index: wide enough for other packages, and on a shared host no wider
    than one bucket or one feed.
    """
    url = Url.parse(file.partition("#")[0].partition("?")[0].rpartition("/")[0])
    if url is None or url.is_local or url.scheme not in ("https", index.scheme):
        return None
    if url.host != index.host and url.is_tunnel:  # Only a user's own word opens a tunnel.
        return None
    segments = url.path.split("/")
    shared = os.path.commonpath([f"{url.path}/", f"{index.path}/" if url.place == index.place else "/"])
    count = len(shared.rstrip("/").split("/"))
    is_one_of_many = _SHARD.fullmatch("".join(segments[count : count + 1]))
    return url._replace(path="/".join(segments[: count if is_one_of_many else count + 1]))


def with_redirects(index: Index, files: list[str]) -> list[str]:
    """Also where the last of the files really is. Many indexes send a download on to a store."""
    from stockade.client.dependencies import index_client  # TLS is slow to import, and seldom needed.

    with contextlib.suppress(NoAnswer):  # What the index itself has said still holds.
        return [*index_client.get(index, files[-1], most=0).visited, *files] if files else []
    return files


def page(index: Index, path: str, accept: str) -> tuple[list[str], str | None]:
    """The URLs that led to it, of which the last is its own, and its text. None if the index has no such page."""
    from stockade.client.dependencies import index_client

    reply = index_client.get(index, f"{index.url}{path}", accept)
    if reply.status not in (200, 404):
        raise NoAnswer(f"it answered {reply.status}")
    return reply.visited, reply.text if reply.status == 200 else None
