"""A remote job's news, as lines in its log. Each carries the job's token, so no model's text can pass for one."""

import base64
import gzip
import json
import os
from pathlib import Path
from typing import Any

TOKEN_VARIABLE = "GRPO_RECIPES_JOB"
# Ranks share one pipe, in which only writes of up to 4,096 bytes stay in one piece.
_CHUNK = 3000


def marker(token: str) -> str:
    return f"grpo-recipes:{token} "


def announce(kind: str, content: Any) -> None:
    """Outside a remote job this does nothing."""
    token = os.environ.get(TOKEN_VARIABLE)
    if token:
        os.write(1, f"{marker(token)}{kind} {json.dumps(content)}\n".encode())


def announce_file(path: Path, folder: Path) -> None:
    text = base64.b64encode(gzip.compress(path.read_bytes())).decode()
    parts = [text[start : start + _CHUNK] for start in range(0, len(text), _CHUNK)]
    for index, part in enumerate(parts):
        announce("file", {"name": str(path.relative_to(folder)), "part": index, "parts": len(parts), "text": part})


def parse(line: str, token: str) -> tuple[str, dict[str, Any]] | None:
    _, found, event = line.partition(marker(token))
    if not found:
        return None
    kind, _, text = event.partition(" ")
    try:
        content = json.loads(text)
    except ValueError:
        return None
    return (kind, content) if isinstance(content, dict) else None


def join_file(parts: dict[int, str]) -> str:
    return gzip.decompress(base64.b64decode("".join(parts[index] for index in sorted(parts)))).decode()
