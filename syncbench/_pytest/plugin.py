"""The hooks that pytest finds through the entry point."""
