-- Each customer at past cutoffs, with whether 90 days without an order followed, and once more today.
FROM AI_EXAMPLES('FROM {{ source("shop", "customers") }}',
                 ['FROM {{ source("shop", "orders") }}', 'FROM {{ source("shop", "tickets") }}'],
                 key := 'customer_id', time_col := 'happened_at',
                 target := 'count(*) = 0', horizon := INTERVAL 90 DAYS, as_of := '{{ var("today") }}')
