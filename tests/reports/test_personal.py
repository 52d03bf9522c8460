"""What counts as an e-mail address, a phone number or a card number. The examples are generated."""

import json

import phonenumbers
import pytest

from grpo_recipes.system.personal import Masker, find_personal

EMAILS = ["ada@example.com", "Ada.O'Neil+shop@mail.example.co.uk", "zoë@bücher.example", "ada%40example.com"]
PHONES = [
    *("+1 415 555 0132", "+14155550132", "+1 (555) 123-4567", "+1-555-0100", "+44 7700 900123", "+33 1 99 00 12 34"),
    *("+44 (0)20 7946 0958", "(+49) 30 901820", "0049 30 901820", "+1.415.555.0132", "+91\u00a098765\u00a043210"),
    *("(415) 555-0132", "555-123-4567", "415.555.0132", "415 555 0132", "1-800-555-0199", "415\u2011555\u20110132"),
    *("020 7946 0958", "07700 900123", "07700900123", "030/23125123", "06.39.98.12.34", "090-1234-5678"),
    *("(02) 5550 1234", "(11) 96123-4567", "131 2345 6789", "81234 56789"),
]
CARDS = ["4111111111111111", "4111 1111 1111 1111", "5555-5555-5555-4444", "3782 822463 10005", "6011111111111117"]
ORDINARY = [
    *("2026-12-31", "31.12.2026", "01.02.2026 10:30", "01/02/2026 1030", "2026-12-31T10:07:13+01:00", "1798711633"),
    *("1798711633123", "2026-12-31_10-07-13_012345", "1,234,567.89", "1 234 567 890", "0.4111111111111111"),
    *("+12.5 points (95% interval +3.1 to +49.0, p = 0.00012)", "+49.0 (25.1 to 60.2)", "+3.14159265", "+1 000 000"),
    *("3.141592653589793", "5e-06", "pass@4", "left-pad@1.3.0", "192.168.100.200", "2021 2022 2023 2024", "02134-1234"),
    *("order 4155550132", "ORD-415-555-0132", "4111111111111112", "0000012345", "ISBN 978-0-306-40615-7"),
    *("550e8400-e29b-41d4-a716-446655440000", "call_12345678", "call on 2026-12-31", "hotel 12345678", "12+34567890"),
    *("37.774929, -122.419416", "100 200 3000", "recall 0.1234567", "cell 0.12345678"),
]


def mask(text):
    return Masker().mask(text)


@pytest.mark.parametrize(("kind", "values"), [("e-mail", EMAILS), ("phone", PHONES), ("card", CARDS)])
@pytest.mark.parametrize("around", ["{}", "Use {}.", "(see {}), 12 times", '{{"to": "{}"}}', r"Thanks,\n{}\nAda"])
def test_it_is_masked_whole_and_its_surroundings_stay(kind, values, around):
    assert {value: mask(around.format(value)) for value in values} == dict.fromkeys(
        values, around.format(f"[{kind} 1]")
    )


def test_every_countrys_mobile_number_is_masked_in_its_international_forms():
    forms = (phonenumbers.PhoneNumberFormat.E164, phonenumbers.PhoneNumberFormat.INTERNATIONAL)
    kind = phonenumbers.PhoneNumberType.MOBILE
    numbers = filter(None, (phonenumbers.example_number_for_type(r, kind) for r in phonenumbers.SUPPORTED_REGIONS))
    texts = [phonenumbers.format_number(number, form) for number in numbers for form in forms]
    assert [text for text in texts if mask(text) != "[phone 1]"] == []


def test_figures_dates_and_ids_stay():
    assert [mask(text) for text in ORDINARY] == ORDINARY


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (json.dumps({"phone_number": 4155550132}), '{"phone_number": [phone 1]}'),
        ('homePhone: "612 345 678"', 'homePhone: "[phone 1]"'),
        ("Call me back at 555-0132.", "Call me back at [phone 1]."),
        ("电话13123456789谢谢", "电话[phone 1]谢谢"),
        ("My card number is 1234 5678 9012 3456", "My card number is [card 1]"),
        ("2026 4111 1111 1111 1111 123", "2026 [card 1] 123"),
        ("+1 415 555 0132 2026-12-31", "[phone 1] 2026-12-31"),
        ("415-555-0132x12", "[phone 1]x12"),
        ("Ada,415-555-0132,415-555-0133", "Ada,[phone 1],[phone 2]"),
    ],
)
def test_the_words_and_numbers_around_it_are_read(text, masked):
    assert mask(text) == masked


def test_one_value_keeps_its_number_in_all_spellings_and_texts():
    masker = Masker()
    texts = ["ADA@example.com, (415) 555-0132", "bo@example.com, ada@example.com, 415.555.0132"]
    assert list(map(masker.mask, texts)) == ["[e-mail 1], [phone 1]", "[e-mail 2], [e-mail 1], [phone 1]"]


@pytest.mark.parametrize("piece", ["1", "1 ", "a", "a.", "a@", "(1)", "phone ", "+"])
def test_a_long_text_that_almost_matches_is_read_to_its_end(piece):
    assert find_personal(piece * 20_000 + " ada@example.com")[-1].value == "ada@example.com"
