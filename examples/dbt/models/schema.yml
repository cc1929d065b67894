models:
  - name: sighting_species
    columns:
      - name: id
        data_tests: [unique, not_null]
      - name: predicted_species
        data_tests:
          - not_null
          - accepted_values:
              arguments:
                values: [Adelie, Chinstrap, Gentoo]
  - name: likely_sex
    columns:
      - name: predicted_sex
        data_tests: [not_null]
