"""Other people's models: TabPFN, TabICL, and a user's own estimators."""
