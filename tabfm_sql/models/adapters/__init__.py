"""Other people's models: TabPFN, TabICL, Kumo-Tabular, and a user's own estimators."""
