select 1 as differs
where (select sum(cents) from {{ ref('customers') }}) <> (select sum(cents) from {{ ref('daily_revenue') }})
