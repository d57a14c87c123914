"""Many runs at once, and what is made of finished ones."""
