"""The limit on what a server may send in one reply."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing

import httpx2

from grpo_recipes.system.retries import BadReply

MAX_REPLY_BYTES = 16 << 20


class ReplyTooLarge(BadReply):
    def __init__(self) -> None:
        super().__init__(f"the reply is larger than the limit of {MAX_REPLY_BYTES >> 20} MB")


def limit_size(response: httpx2.Response, on_excess: Callable[[], None] = lambda: None) -> None:
    """For a response hook. Reading the body raises ReplyTooLarge once it passes the limit, after decompression."""
    if len(response.headers.get_list("content-encoding", split_commas=True)) > 1:
        # Nested layers could take hours to unpack, and give no byte to count.
        raise BadReply("the reply is compressed more than once")
    encoded = httpx2.Response(
        response.status_code, headers=response.headers.copy(), stream=response.stream, request=response.request
    )
    response.headers.pop("content-encoding", None)
    response.stream = _LimitedBody(encoded, on_excess)


class _LimitedBody(httpx2.AsyncByteStream):
    def __init__(self, encoded: httpx2.Response, on_excess: Callable[[], None]) -> None:
        self._encoded, self._on_excess = encoded, on_excess

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        # httpx2 decompresses at most a megabyte at a time.
        async with aclosing(self._encoded.aiter_bytes()) as chunks:
            async for chunk in chunks:
                size += len(chunk)
                if size > MAX_REPLY_BYTES:
                    self._on_excess()
                    raise ReplyTooLarge
                yield chunk

    async def aclose(self) -> None:
        await self._encoded.aclose()
