"""`--shapes-only`: running a large model without its arithmetic."""
