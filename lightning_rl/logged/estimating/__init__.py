"""What a policy would earn, judged from logged episodes alone."""
