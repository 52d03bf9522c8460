"""Each module here knows one dataset, log or API, and has those of these names that it needs.

`matches(row)` says whether a row is the format's. The highest `PRIORITY` is asked first, and `COLUMNS` help to find a
table's header. A format that matches goes on in one of two ways:

- `rewrite(row)` gives the usual columns, such as `messages` and `tools`, in place of the cells that it reads. The row
  then goes on to the other formats and the tasks. This is all that a log needs. One that `REWORDS` the prompt is passed
  over for a reward that was written for the prompt as it is.
- `examples(row_id, row, no_call_turns)` yields the examples of a tool-calling row, once all rewriting is done.

`rows_in(rows)` comes before all that, for a log that spreads one trace over many records or nests them in one. It
passes on the rows that are not its own.

An API's pieces turn up inside the rows of any format. Each of these gives None for what is not its own:

- `request_in(body)`: the cells `messages`, `tools` and `system`. The body's keys are written as columns' names.
- `response_in(body)`: a `Response`.
- `stream_in(events)`: the `Response` that a stream's events add up to.
- `part_in(block)`: a piece of a message, as a `Part`.
- `tools_in(entry)`: the tools in one entry of a list of tools.
- `messages_in(messages)`: a framework's own messages, in the form of one of the APIs.

`span_in(attributes)` gives what a convention for spans finds, and None for the rest: the request as `input`, the
response as `output`, `tools`, `system`, `finish_reason`, the id of the `conversation`, the `call` that a tool's span
ran, and `is_wrapper` for a span that only repeats those within it.
"""
