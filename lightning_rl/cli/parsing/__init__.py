"""From files and flags to one checked config."""
