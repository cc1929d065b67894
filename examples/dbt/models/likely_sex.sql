-- The same kind of model in BigQuery's spelling.
SELECT id, sex, predicted_sex
FROM AI.PREDICT('SELECT * EXCLUDE (species) FROM {{ ref("identified") }}',
                'FROM {{ ref("sightings") }}', label_col => 'sex')
