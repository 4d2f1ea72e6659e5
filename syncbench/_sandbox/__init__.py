"""Running a command so that it changes none of the user's files."""
