{{ config(materialized='incremental', unique_key='ordered_on') }}

select ordered_on, count(*) as orders, sum(cents) as cents
from {{ ref('paid_orders') }}
{% if is_incremental() %}
where ordered_on = '{{ var("day", run_started_at.date()) }}'
{% endif %}
group by 1
