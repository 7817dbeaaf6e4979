"""The provider's side of each wire format. It shares no code with the parsers that it tests."""
