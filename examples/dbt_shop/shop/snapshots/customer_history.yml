snapshots:
  - name: customer_history
    relation: ref('stg_customers')
    config:
      unique_key: customer_id
      strategy: check
      check_cols: [email, city]
