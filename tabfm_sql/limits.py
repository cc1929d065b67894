"""The largest inputs that a call accepts."""

MAX_FEATURES = 5000
MAX_CLASSES = 2000
MAX_MEMBERS = 256
MAX_EXPLAINED_FEATURES = 500
MAX_TEST_ROWS = 1_000_000
MAX_TEXT_BYTES = 2 * 10**9  # in the rows of a context that are held: DuckDB passes no more to Arrow
MAX_FITTED_BYTES = 2 * 10**9  # in the states of one fitted table, for the same reason
MAX_QUANTILES = 99
MAX_HORIZON = 10_000  # steps of a forecast
MAX_EVENT_TABLES = 10
MAX_CLEANED_COLUMNS = 500  # that AI_IMPUTE and AI_ANOMALIES read
SAMPLE_ROWS = 20_000  # that they learn a column from, unless max_context says otherwise
