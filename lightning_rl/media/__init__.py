"""From arrays to pictures and videos."""
