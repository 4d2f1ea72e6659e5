"""`syncbench fix`: edits that remove syncs, each proved by running the program with it."""
