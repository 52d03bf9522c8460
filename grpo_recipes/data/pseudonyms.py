"""`dataset.pseudonymize`: replaces each e-mail address, phone number and card number alike throughout a conversation.

A pseudonym follows from the conversation's first request, without its personal data, and from ten bits of a hash of
the original. So it is the same in next week's log, and trying all numbers still leaves millions that fit. With a whole
hash, that would reveal a phone number within hours.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from grpo_recipes.core.example import Dropped, Example, Item, Note, Placement, answer_file
from grpo_recipes.data.collecting import example_problem
from grpo_recipes.data.personal import PHONE_END, Personal, describe_counts, identity, in_examples, may_have_personal
from grpo_recipes.system.personal import Found, find_personal

_VARIANTS = 1024
_HAS_A_FILE = "personal data that its database holds too (dataset.pseudonymize)"
_NUMBER = re.compile(r"\d+(?:[\s()./\u2010-\u2013-]{1,3}\d+)*")
_DIGITS = re.compile(r"\d+")
_DIGIT = re.compile(r"\d")
_LONGEST_PHONE, _LONGEST_CARD = 15, 19
# Ids must agree between a conversation and what is said about it, so they are not replaced by its request.
_OUTSIDE = "\0"


def pseudonymized(items: Iterable[Item]) -> Iterator[Item]:
    """It reads all items first, since a later turn may be what shows that some digits are a phone number."""
    read = list(items)
    # What is wrong with an item of the person's own mapper is reported when it is collected.
    examples = {id(item): item for item in read if isinstance(item, Example) and not example_problem(item)}
    known = in_examples(examples.values())
    pseudonyms = _Pseudonyms(known)
    for item in read:
        if id(item) in examples:
            yield pseudonyms.example(examples[id(item)])
        elif isinstance(item, Dropped):
            yield replace(item, id=pseudonyms.outside(item.id), detail=item.detail and pseudonyms.outside(item.detail))
        elif isinstance(item, Placement):
            yield replace(item, id=pseudonyms.outside(item.id))
        elif isinstance(item, Note):
            yield replace(item, text=pseudonyms.outside(item.text))
        else:
            yield item
    yield Note(f"dataset.pseudonymize replaced {describe_counts(known) or 'nothing'}")


class _Pseudonyms:
    def __init__(self, known: set[Personal]) -> None:
        from faker import Faker

        self._known: dict[Personal, set[str]] = defaultdict(set)
        for kind, value in known:
            self._known[identity(kind, value)].add(value)
        self._faker = Faker("en_US")
        self._chosen: dict[str, dict[Personal, str]] = defaultdict(dict)
        self._taken: dict[str, set[str]] = defaultdict(set)
        # The turns of a conversation share their messages, and must go on doing so.
        self._copies: dict[tuple[str, int], Any] = {}

    def example(self, example: Example) -> Example | Dropped:
        request = next((message["content"] for message in example.messages if message["role"] == "user"), "")
        scope = " ".join(self._replaced(request, lambda found, _: found.kind).casefold().split())
        fields = {name: self._value(value, scope) for name, value in vars(example).items() if name != "id"}
        if answer_file(example) and fields["answer"] != example.answer:
            return Dropped(self.outside(example.id), _HAS_A_FILE)
        return Example(id=self.outside(example.id), **fields)

    def outside(self, text: str) -> str:
        return self._text(text, _OUTSIDE)

    def _value(self, value: Any, scope: str) -> Any:
        if isinstance(value, str):
            return self._text(value, scope)
        if type(value) is int or (isinstance(value, float) and value.is_integer()):
            return type(value)(self._text(str(int(value)), scope))
        if not isinstance(value, dict | list):
            return value
        key = (scope, id(value))
        if key not in self._copies:
            if isinstance(value, list):
                copy: Any = [self._value(item, scope) for item in value]
            else:
                copy = {self._value(name, scope): self._value(item, scope) for name, item in value.items()}
            self._copies[key] = value if copy == value else copy
        return self._copies[key]

    def _text(self, text: str, scope: str) -> str:
        return self._replaced(text, lambda found, spelling: self._respelled(found, spelling, scope))

    def _replaced(self, text: str, replacement: Callable[[Found, str], str]) -> str:
        if not may_have_personal(text):
            return text
        pieces = []
        position = 0
        for found in sorted([*find_personal(text), *self._known_numbers(text)], key=lambda one: (one.start, -one.end)):
            if found.start >= position:
                pieces += [text[position : found.start], replacement(found, text[found.start : found.end])]
                position = found.end
        return "".join([*pieces, text[position:]])

    def _known_numbers(self, text: str) -> Iterator[Found]:
        """Those that nothing marks here, as in a call's `"to": 4155550132`. Other numbers may stand beside them."""
        for number in _NUMBER.finditer(text):
            groups = list(_DIGITS.finditer(text, *number.span()))
            for first, opening in enumerate(groups):
                digits = ""
                for group in groups[first : first + _LONGEST_CARD]:
                    digits += "".join(str(int(digit)) for digit in group[0][: _LONGEST_CARD + 1])
                    if ("card", digits) in self._known:
                        yield Found("card", opening.start(), group.end(), digits)
                    elif self._is_known_phone(digits):
                        yield Found("phone", opening.start(), group.end(), digits)

    def _is_known_phone(self, digits: str) -> bool:
        """One spelling may lack the other's codes for the country and the area, or have a 0 in their place."""
        numbers = [number.lstrip("0") for number in self._known.get(identity("phone", digits), ())]
        own = digits.lstrip("0")
        return len(digits) <= _LONGEST_PHONE and any(own.endswith(one) or one.endswith(own) for one in numbers)

    def _respelled(self, found: Found, spelling: str, scope: str) -> str:
        """A number keeps its punctuation, so that a call that tidies it up still follows from the request."""
        pseudonym = self._pseudonym(identity(found.kind, found.value), scope)
        if found.kind == "e-mail":
            return pseudonym.replace("@", "%40") if "%40" in spelling else pseudonym
        signs = list(spelling)
        places = [digit.start() for digit in _DIGIT.finditer(spelling)]
        for place, digit in zip(reversed(places), reversed(pseudonym), strict=False):
            signs[place] = digit
        return "".join(signs)

    def _pseudonym(self, original: Personal, scope: str) -> str:
        chosen, taken = self._chosen[scope], self._taken[scope]
        if original not in chosen:
            kind, value = original
            variant = int.from_bytes(hashlib.sha256(value.encode(errors="replace")).digest()) % _VARIANTS
            self._faker.seed_instance(f"{variant} {kind} {scope}".encode(errors="replace"))
            candidates = self._candidates(original)
            chosen[original] = next(one for one in candidates if one not in taken and (kind, one) not in self._known)
            taken.add(chosen[original])
        return chosen[original]

    def _candidates(self, original: Personal) -> Iterator[str]:
        from faker.utils.checksums import luhn_checksum

        kind, value = original
        while True:
            if kind == "e-mail":
                yield f"{self._faker.user_name()}{self._faker.numerify('%#')}@{self._faker.safe_domain_name()}"
            elif kind == "phone":
                yield self._faker.numerify("$" + "#" * (PHONE_END - 1))
            else:
                # A card keeps its network, and the last four digits by which people name it.
                number = self._faker.numerify(value[:2] + "#" * (len(value) - 6) + value[-4:])
                if not luhn_checksum(int(number)):
                    yield number
