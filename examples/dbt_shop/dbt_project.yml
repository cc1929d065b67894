name: shop
profile: shop
flags:
  send_anonymous_usage_stats: false
on-run-start: "{{ create_shop() }}"  # stands in for the job that loads a real warehouse
vars:
  today: '2025-07-01'
  model: auto
models:
  +materialized: table
