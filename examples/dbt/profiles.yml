penguins:
  target: dev
  outputs:
    dev:
      type: duckdb
      path: penguins.duckdb
      threads: 4
      plugins:
        - module: tabfm_sql.dbt
