"""What each op is in terms of others: its gradient, and its form on a batch."""
