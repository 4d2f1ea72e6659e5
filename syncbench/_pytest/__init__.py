"""The pytest plugin. It imports no torch until a test needs it."""
