-- Hold back every fourth penguin, so that the predictions can be checked.
CREATE TEMP TABLE known AS FROM penguins WHERE id % 4 <> 0;

CREATE TEMP TABLE held_back AS FROM penguins WHERE id % 4 = 0 AND body_mass_g IS NOT NULL;

-- Classification: which species is each one?
SELECT id, bill_length_mm, flipper_length_mm, species, predicted_species,
       round(predicted_species_probs[predicted_species], 3) AS probability
FROM AI_PREDICT('auto', 'known', 'held_back', label_col := 'species')
WHERE id % 56 = 0;

SELECT count(*) AS penguins, count_if(predicted_species = species) AS correct
FROM AI_PREDICT('auto', 'known', 'held_back', label_col := 'species');

-- Regression: what does each one weigh?
SELECT id, species, sex, body_mass_g, round(predicted_body_mass_g) AS predicted
FROM AI_PREDICT('auto', 'known', 'held_back',
                label_col := 'body_mass_g', task := 'regression')
WHERE id % 56 = 0;

SELECT round(avg(abs(predicted_body_mass_g - body_mass_g))) AS mean_error_g,
       round(avg(abs((SELECT avg(body_mass_g) FROM known) - body_mass_g))) AS error_of_guessing_g
FROM AI_PREDICT('auto', 'known', 'held_back',
                label_col := 'body_mass_g', task := 'regression');
