"""Read items tables as catalogue changes."""
