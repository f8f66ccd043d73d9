"""Networks, what they are fed, and the one loop that fits them."""
