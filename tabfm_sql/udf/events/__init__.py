"""AI_EXAMPLES and AI_PREDICT_NEXT: SQL that turns entities and their events into labelled rows."""
