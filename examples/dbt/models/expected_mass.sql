-- What each sighted penguin should weigh, given its other measurements.
SELECT id, body_mass_g, predicted_body_mass_g
FROM AI_PREDICT('tabfm-mini', 'FROM {{ ref("identified") }}', 'FROM {{ ref("sightings") }}',
                label_col := 'body_mass_g', task := 'regression', exclude := ['species'])
