"""The toy task with a generated customer's details in every row."""

EMAIL, PHONE, CARD = "ada.brook@customer.example", "+1 415 555 0132", "4111 1111 1111 1111"


def examples(rows: int):
    import toy_task  # It can be imported only once a run has been composed.

    for example in toy_task.examples(rows):
        example.messages[-1]["content"] += f" {EMAIL} {PHONE} , {CARD}"
        yield example
