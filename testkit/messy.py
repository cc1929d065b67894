"""A generated table of order lines whose columns depend on each other, with planted faults."""

DEPARTMENTS = "['bakery', 'dairy', 'drinks', 'frozen', 'produce', 'toys']"


def order_lines(rows: int, products: int = 30, more_columns: int = 0) -> str:
    """A SELECT of ten columns, in which the product sets the department and the price.

    Each further column follows the quantity, the price or nothing.
    """

    def uniform(salt: int) -> str:
        return f"(hash(id * 1009 + {salt}) % 10007 / 10007)"

    sources = ["quantity", "ln(price)", "0"]
    more = "".join(
        f", round({sources[at % 3]} + {at % 5 + 1} * {uniform(at + 9)}, 3) AS x{at}"
        for at in range(more_columns)
    )
    return f"""
        SELECT id, 'item ' || item AS product, {DEPARTMENTS}[1 + item % 6] AS department,
            round(2 * exp(item * 7 % 30 / 10) * (0.95 + {uniform(2)} / 10), 2)
                ::DECIMAL(8, 2) AS price,
            (1 + floor(8 * {uniform(3)}))::INTEGER AS quantity,
            round(price * quantity * if(is_member, 0.9, 1), 2)::DOUBLE AS total,
            round(quantity * (1 + item % 4) * (0.9 + {uniform(4)} / 5), 1) AS weight_kg,
            is_member, DATE '2025-01-01' + floor(365 * {uniform(5)})::INTEGER AS ordered_on,
            ['web', 'store', 'phone'][1 + floor(if(is_member, 2, 3) * {uniform(6)})::INT] AS channel
            {more}
        FROM (
            SELECT id, floor({products} * {uniform(1)})::INTEGER AS item,
                {uniform(7)} < 0.4 AS is_member
            FROM range({rows}) AS t(id)
        )"""


def spoilt(table: str) -> str:
    """The price is tripled where id % 100 = 17, and the department wrong where it is 67."""
    return f"""
        SELECT * REPLACE (
            if(id % 100 = 17, 3 * price, price)::DECIMAL(8, 2) AS price,
            if(id % 100 = 67, {DEPARTMENTS}[1 + list_position({DEPARTMENTS}, department) % 6],
                department) AS department
        ) FROM {table}"""


def with_gaps(table: str, share: float) -> str:
    """That share of the cells of every column but `id` is NULL."""
    each = "COLUMNS(* EXCLUDE (id))"
    is_hidden = f"hash(id || alias({each})) % 1000 < {1000 * share}"
    return f"SELECT id, if({is_hidden}, NULL, {each}) AS '\\0' FROM {table}"
