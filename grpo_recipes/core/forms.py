"""Settings whose text must have a certain form. pydantic's own `pattern` would answer with a regular expression."""

import re
from typing import Annotated

from pydantic import AfterValidator


def form(pattern: str, wanted: str) -> AfterValidator:
    """The whole text must match. `wanted` completes "it must be ..."."""

    def checked(text: str) -> str:
        if not re.fullmatch(pattern, text, re.DOTALL):
            raise ValueError(f"it must be {wanted}")
        return text

    return AfterValidator(checked)


ApiAddress = Annotated[str, form(r"https?://[^\s?#]+", "an address such as http://localhost:8000/v1, with no ? or #")]
StorageAddress = Annotated[str, form(r"https?://.*", "an address that begins with http:// or https://")]
