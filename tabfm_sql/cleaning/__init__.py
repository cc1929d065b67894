"""Each column of a table predicted from the others, for AI_IMPUTE and AI_ANOMALIES."""
