"""What stored runs hold, and how those of earlier releases are brought up to date."""
