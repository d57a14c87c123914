"""What an environment returns, checked and brought into one form."""
