"""uvicorn's HTTP protocol, extended with a URL size limit and problem documents for malformed requests."""

import os

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from kgserve.api.http.errors import PROBLEM_MEDIA_TYPE, Problem
from kgserve.api.http.limits import MAX_URL_BYTES

MALFORMED_REQUEST = Problem(
    400, "The request is not valid HTTP. An id in a path or query must be percent-encoded."
)
URL_TOO_LONG = Problem(
    413, f"The URL is over the limit of {MAX_URL_BYTES // 2**20} MiB. Use POST /recommendations with a body."
)


class LongUrlProtocol(HttpToolsProtocol):
    """Accepts URLs of up to `MAX_URL_BYTES`, which an `exclude` of 5,000 ids needs.

    uvicorn's httptools protocol rejects a URL over 64 KiB, in plain text, and is no faster than this class.
    Its h11 protocol accepts long URLs but is slower: 2,400 cached lists per second against 4,200, and 1,400
    events against 1,800. (ml-latest-small, one worker, 16 connections; the median of five one-second runs.)
    """

    def on_url(self, url: bytes) -> None:
        self.url += url
        if len(self.url) > MAX_URL_BYTES:
            raise ValueError(URL_TOO_LONG.detail)

    def on_headers_complete(self) -> None:
        # httptools.parse_url gets the path only. The ASGI task has not started, so the scope can be edited.
        self.url, _, query_string = self.url.partition(b"?")
        super().on_headers_complete()
        self.scope["query_string"] = query_string

    def send_400_response(self, msg: str) -> None:
        problem = URL_TOO_LONG if len(getattr(self, "url", b"")) > MAX_URL_BYTES else MALFORMED_REQUEST
        body = bytes(problem.build_response(os.urandom(16).hex()).body)
        head = (
            f"HTTP/1.1 {problem.status} \r\ncontent-type: {PROBLEM_MEDIA_TYPE}\r\n"
            f"content-length: {len(body)}\r\nconnection: close\r\n\r\n"
        )
        self.transport.write(head.encode() + body)
        self.transport.close()
