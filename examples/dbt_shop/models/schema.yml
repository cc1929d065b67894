sources:
  - name: shop
    schema: main
    tables: [{name: customers}, {name: orders}, {name: tickets}]

models:
  - name: next_spend
    columns:
      - name: customer_id
        data_tests: [unique, not_null]
      - name: expected_spend
        data_tests: [not_null]
  - name: churn_risk
    columns:
      - name: customer_id
        data_tests: [unique, not_null]
      - name: chance_of_churn
        data_tests: [not_null]
