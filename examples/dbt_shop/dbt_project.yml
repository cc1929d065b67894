name: shop
profile: shop
flags:
  send_anonymous_usage_stats: false
vars:
  today: '2025-07-01'
models:
  +materialized: table
