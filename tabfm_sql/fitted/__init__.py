"""The fitted model, of which every SQL function is a client, and how it is made and cached."""
