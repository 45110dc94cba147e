"""The sender's side: each change and its event are one transaction."""

from railhook_streams import outbox

TABLES = """
CREATE TABLE orders (id int PRIMARY KEY, status text, version int NOT NULL DEFAULT 1);
CREATE TABLE payments (order_id int REFERENCES orders, amount numeric CHECK (amount > 0));
"""


def set_status(db, order_id, status):
    with db.transaction():
        [version] = db.execute(
            """INSERT INTO orders VALUES (%s, %s)
               ON CONFLICT (id) DO UPDATE SET status = excluded.status, version = orders.version + 1
               RETURNING version""",
            [order_id, status],
        ).fetchone()
        change = {"id": order_id, "status": status, "version": version}
        outbox.add(db, "order.changed", change, project_id="default", ordering_key=order_id, version=version)


def pay(db, order_id, amount):
    with db.transaction():
        payment = {"orderId": order_id, "amount": amount}
        outbox.add(db, "payment.received", payment, project_id="default", ordering_key=order_id)
        db.execute("INSERT INTO payments VALUES (%s, %s)", [order_id, amount])
