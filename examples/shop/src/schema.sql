-- Replicas that start together take turns. The lock lasts to the end of this script.
SELECT pg_advisory_xact_lock(hashtext('shop schema'));
SET LOCAL client_min_messages = warning;

CREATE TABLE IF NOT EXISTS customers (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    email text NOT NULL UNIQUE
);

CREATE TABLE IF NOT EXISTS products (
    id bigint PRIMARY KEY,
    name text NOT NULL
);

CREATE TABLE IF NOT EXISTS carts (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    customer bigint NOT NULL REFERENCES customers,
    product bigint NOT NULL REFERENCES products,
    is_ordered boolean NOT NULL DEFAULT false
);
