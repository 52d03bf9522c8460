"""Search, over a person's documents or through their SearXNG."""

import json
import urllib.request
from urllib.parse import urlencode, urlsplit

from pydantic import PositiveInt

from grpo_recipes.core.errors import InputError
from grpo_recipes.core.paths import LocalPath
from grpo_recipes.tools.text_index import open_index

_LARGEST_REPLY = 4 << 20
_SECONDS = 20


class WebSearch:
    def __init__(self, documents: LocalPath | None = None, url: str | None = None, results: PositiveInt = 3) -> None:
        if bool(documents) == bool(url):
            raise InputError(
                "tools.use.web_search needs one source: set tools.use.web_search.documents=FOLDER_OR_FILE, or "
                "tools.use.web_search.url to a SearXNG. To go without, use tools=[calculator,think,code_interpreter]."
            )
        if url and urlsplit(url).scheme not in ("http", "https"):
            raise InputError(f"tools.use.web_search.url={url}: it must begin with http:// or https://.")
        self._index = open_index(documents) if documents else None
        self._url = url or ""
        self._results = results

    def __call__(self, query: str) -> str:
        """Search for facts, and get the passages that match best."""
        found = self._index.search(query, self._results) if self._index else self._ask_searxng(query)
        return "\n".join(f"[{title}] {text}" for title, text in found) or "Nothing was found."

    def _ask_searxng(self, query: str) -> list[tuple[str, str]]:
        address = f"{self._url.rstrip('/').removesuffix('/search')}/search?{urlencode({'q': query, 'format': 'json'})}"
        with urllib.request.urlopen(address, timeout=_SECONDS) as reply:
            results = json.loads(reply.read(_LARGEST_REPLY))["results"][: self._results]
        return [(result.get("title") or result.get("url", ""), result.get("content", "")) for result in results]
