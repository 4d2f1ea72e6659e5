"""Numbers and foreign text, made fit to show."""
