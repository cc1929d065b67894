name: penguins
profile: penguins
flags:
  send_anonymous_usage_stats: false
vars:
  until_year: 2009
models:
  # A view would predict again for each query, and only where the functions are loaded.
  +materialized: table
