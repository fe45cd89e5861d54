"""Running a user's own function or program."""
