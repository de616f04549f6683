select id as customer_id, name, lower(email) as email, city from {{ ref('raw_customers') }}
