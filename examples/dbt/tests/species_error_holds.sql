-- Fails if the sightings whose species has since been confirmed were predicted much worse than the
-- model's own held-out rows were. Then it is time to fit again.
SELECT avg(-ln(greatest(s.predicted_species_probs[c.species], 1e-6))) AS log_loss,
       (SELECT held_out_error FROM {{ ref('species_model') }}) AS expected
FROM {{ ref('sighting_species') }} s JOIN {{ ref('confirmed') }} c USING (id)
HAVING log_loss > 1.5 * expected + 0.2
