-- The species of each sighting. A later run scores only the sightings that are new.
{{ config(materialized='incremental', unique_key='id') }}

-- The filter belongs inside the argument: outside the call, every row would be scored first.
WITH new_sightings AS (
    FROM {{ ref('sightings') }}
    WHERE year <= {{ var('until_year') }}
    {% if is_incremental() %} AND id NOT IN (SELECT id FROM {{ this }}) {% endif %}
)
SELECT id, year, predicted_species, predicted_species_probs,
       predicted_species_probs[predicted_species] AS probability,
       '{{ invocation_id }}' AS scored_in_run
FROM AI_SCORE('FROM {{ ref("species_model") }}', 'new_sightings')
