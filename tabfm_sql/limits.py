"""The largest inputs that a call accepts."""

MAX_FEATURES = 5000
MAX_CLASSES = 2000
MAX_MEMBERS = 256
