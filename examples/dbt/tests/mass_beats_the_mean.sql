-- Fails if the predictions are further off than guessing the known penguins' mean would be.
SELECT avg(abs(body_mass_g - predicted_body_mass_g)) AS error,
       avg(abs(body_mass_g - (SELECT avg(body_mass_g) FROM {{ ref('identified') }}))) AS guessing
FROM {{ ref('expected_mass') }}
HAVING error >= guessing
