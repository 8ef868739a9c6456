"""What is claimed: a head, a domain and the question asked of them."""
