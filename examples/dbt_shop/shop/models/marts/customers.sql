select c.customer_id, c.name, count(o.order_id) as orders, coalesce(sum(o.cents), 0) as cents
from {{ ref('stg_customers') }} as c
left join {{ ref('paid_orders') }} as o using (customer_id)
group by 1, 2
