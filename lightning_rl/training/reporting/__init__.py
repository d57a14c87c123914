"""What a run shows of itself. None of it changes what is learned."""
