"""Networks, and all else that prediction needs of them."""
