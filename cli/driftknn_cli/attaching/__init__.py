"""What `driftknn attach` works out from samples of a user's topics."""
