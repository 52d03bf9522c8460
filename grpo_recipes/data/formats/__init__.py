"""Each module here reads one format of tool-calling rows. "Adding a format" in docs/data.md says what it has."""
