"""Where experience is kept, and how it is drawn."""
