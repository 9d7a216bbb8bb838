"""`moorage threads search`: asking the daemon's index, and showing how far it is while that catches up."""

import os
from argparse import Namespace

from moorage.cli.ui.progress import ProgressLine
from moorage.client import AppServer, Thread
from moorage.domain.errors import InvalidInputError

_PAGE = 500


async def search(server: AppServer, options: Namespace, progress: ProgressLine) -> list[Thread]:
    """Returns the threads that have the words, the latest first. If there are more than the limit, so does it."""
    if not (text := " ".join(map(_quoted, options.words)).strip()):
        raise InvalidInputError("There is nothing to search for. Give at least one word.")
    found: list[Thread] = []
    cursor, most_left = None, 0
    while True:
        page = await server.list_threads(
            cwd=os.getcwd() if options.here else None,
            search_term=text,
            archived=options.archived,
            sort_key="updated_at",
            limit=min(options.limit + 1, _PAGE) if options.limit else _PAGE,
            cursor=cursor,
            extra={"includeArchived": True, "allowPartial": True},
        )
        if left := page.raw["unindexed"]:  # the daemon has waited a moment already
            most_left = max(most_left, left)
            progress.update("Indexing threads", done=most_left - left, total=most_left)
            continue
        found += page.threads
        if not (cursor := page.next_cursor) or 0 < options.limit < len(found):
            return found


def _quoted(word: str) -> str:
    """Gives a phrase back the quotes that the shell took."""
    return f'"{word}"' if word.split()[1:] and '"' not in word else word
