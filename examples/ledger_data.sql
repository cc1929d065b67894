-- A generated ledger: no real company or payment is in it. The same rows come out on every run.
-- Each of 120 account codes has its own wording and typical amount. Each of 400 counterparties
-- bills up to three accounts, so knowing the counterparty is not enough.
CREATE OR REPLACE TEMP MACRO chance(row_id, what) AS
(md5_number(row_id || what) % 1000000)::DOUBLE / 1000000;

CREATE OR REPLACE TEMP MACRO pick(choices, position) AS choices[1 + position % len(choices)];

CREATE OR REPLACE TABLE ledger AS
WITH lines AS (
    SELECT range AS line_id,
           floor(400 * chance(range, 'party') ** 1.6)::INT AS party,
           floor(3 * chance(range, 'habit') ** 1.5)::INT AS habit,
           floor(120 * chance(party || '/' || habit, 'account'))::INT AS account
    FROM range(4000)
)
SELECT line_id,
       pick(['north', 'south'], floor(2 * chance(line_id, 'client'))::INT) AS client,
       DATE '2025-01-01' + floor(365 * chance(line_id, 'day'))::INT AS booked_on,
       round(exp(3 + 5 * chance(account, 'size') + chance(line_id, 'amount')), 2)::DECIMAL(12, 2)
           AS amount,
       pick(['Alder', 'Birch', 'Cedar', 'Delta', 'Ember', 'Fjord', 'Garnet', 'Harbour', 'Indigo',
             'Juniper', 'Kestrel', 'Larch', 'Meadow', 'Nimbus', 'Onyx', 'Pine', 'Quartz', 'Rowan',
             'Summit', 'Tundra'], party)
           || pick(['field', 'gate', 'stone', 'brook', 'line', 'point', 'works', 'wood', 'mark',
                    'bridge'], party // 20)
           || pick([' Ltd', ' Group'], party // 200) AS counterparty,
       CASE WHEN chance(line_id, 'terse') < 0.2 THEN 'payment'
            ELSE pick(['office', 'fleet', 'warehouse', 'software', 'catering', 'network', 'printer',
                       'security', 'laboratory', 'showroom', 'courier', 'telephone'], account)
                 || ' '
                 || pick(['rent', 'repair', 'insurance', 'supplies', 'licence', 'cleaning',
                          'training', 'audit', 'upgrade', 'disposal'], account // 12)
       END || ' ref ' || floor(100000 * chance(line_id, 'ref'))::INT AS description,
       (4000 + 10 * account)::VARCHAR AS account_code
FROM lines;
