"""The queue model: host, streams, launches and waits, replayed."""
