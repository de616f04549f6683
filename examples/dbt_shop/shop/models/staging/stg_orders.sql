select id as order_id, customer_id, ordered_on, status, cents from {{ ref('raw_orders') }}
