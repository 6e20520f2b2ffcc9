"""Reading logs into sessions, and simulating them."""
