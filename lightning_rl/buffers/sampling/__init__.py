"""Which stored steps are drawn."""
