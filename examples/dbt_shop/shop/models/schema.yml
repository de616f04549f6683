models:
  - name: stg_customers
    columns:
      - name: customer_id
        data_tests: [unique, not_null]
      - name: email
        data_tests:
          - not_null:
              config:
                severity: warn
  - name: stg_orders
    columns:
      - name: order_id
        data_tests: [unique]
  - name: daily_revenue
    columns:
      - name: ordered_on
        data_tests: [unique]
