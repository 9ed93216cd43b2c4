CREATE TABLE public.pool_factory_inbox (
    id bigint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    key text COLLATE pg_catalog."C",
    priority integer DEFAULT 0,
    not_before bigint,
    created bigint DEFAULT ((date_part('epoch'::text, statement_timestamp()) * (1000)::double precision))::bigint NOT NULL,
    payload text NOT NULL,
    CONSTRAINT key_has_at_most_1024_bytes CHECK ((octet_length(key) <= 1024)),
    CONSTRAINT payload_has_at_most_1_mib CHECK ((octet_length(payload) <= 1048576)),
    CONSTRAINT priority_is_1_0_or_minus_1 CHECK ((priority = ANY (ARRAY[1, 0, '-1'::integer]))),
    CONSTRAINT queue_has_1_to_255_bytes CHECK (((octet_length(queue) >= 1) AND (octet_length(queue) <= 255)))
)
WITH (autovacuum_vacuum_scale_factor='0.02');
ALTER TABLE public.pool_factory_inbox ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.pool_factory_inbox_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.pool_factory_owners (
    id bigint NOT NULL,
    renewed bigint NOT NULL,
    doubted bigint,
    backend integer
);
CREATE TABLE public.pool_factory_tasks (
    id bigint NOT NULL,
    due bigint NOT NULL,
    owner bigint,
    undecodable_since bigint,
    state integer NOT NULL,
    priority integer NOT NULL,
    failures integer DEFAULT 0 NOT NULL,
    crashes integer DEFAULT 0 NOT NULL,
    crashes_alone integer DEFAULT 0 NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    key text COLLATE pg_catalog."C",
    error text,
    payload text NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02');
ALTER TABLE public.pool_factory_tasks ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.pool_factory_tasks_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.pool_factory_version (
    format bigint NOT NULL
);
INSERT INTO public.pool_factory_inbox OVERRIDING SYSTEM VALUE VALUES (3, 'jobs', 'k', 0, NULL, 1700000130716, '"key in inbox"');
INSERT INTO public.pool_factory_inbox OVERRIDING SYSTEM VALUE VALUES (4, 'jobs', 'k', 0, 17566900130720, 1700000130719, '"far with key"');
INSERT INTO public.pool_factory_owners VALUES (5234021013998434154, 1700000129716, NULL, 13284);
INSERT INTO public.pool_factory_tasks OVERRIDING SYSTEM VALUE VALUES (4, 1700000129714, NULL, NULL, 4, 0, 0, 0, 0, 'jobs', 'k', NULL, '"key blocked"');
INSERT INTO public.pool_factory_tasks OVERRIDING SYSTEM VALUE VALUES (1, 1700000129725, NULL, NULL, 5, 0, 1, 0, 0, 'jobs', NULL, 'refused', '"dead"');
INSERT INTO public.pool_factory_tasks OVERRIDING SYSTEM VALUE VALUES (3, 1700000129713, 5234021013998434154, NULL, 1, 0, 0, 0, 0, 'jobs', 'k', NULL, '"key claimed"');
INSERT INTO public.pool_factory_tasks OVERRIDING SYSTEM VALUE VALUES (2, 1700000132728, NULL, NULL, 0, 0, 1, 0, 0, 'jobs', NULL, 'refused', '"retry"');
INSERT INTO public.pool_factory_tasks OVERRIDING SYSTEM VALUE VALUES (5, 1700000130717, NULL, NULL, 0, 1, 0, 0, 0, 'jobs', NULL, NULL, '"plain"');
INSERT INTO public.pool_factory_tasks OVERRIDING SYSTEM VALUE VALUES (7, 17566900130719, NULL, NULL, 0, 0, 0, 0, 0, 'jobs', NULL, NULL, '"far"');
INSERT INTO public.pool_factory_tasks OVERRIDING SYSTEM VALUE VALUES (6, 1700000130718, NULL, NULL, 3, -1, 0, 2, 0, 'jobs', NULL, NULL, '"suspect"');
INSERT INTO public.pool_factory_version VALUES (1);
SELECT pg_catalog.setval('public.pool_factory_inbox_id_seq', 4, true);
SELECT pg_catalog.setval('public.pool_factory_tasks_id_seq', 7, true);
ALTER TABLE ONLY public.pool_factory_inbox
    ADD CONSTRAINT pool_factory_inbox_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.pool_factory_owners
    ADD CONSTRAINT pool_factory_owners_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.pool_factory_tasks
    ADD CONSTRAINT pool_factory_tasks_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.pool_factory_version
    ADD CONSTRAINT pool_factory_version_pkey PRIMARY KEY (format);
CREATE INDEX pool_factory_inbox_due ON public.pool_factory_inbox USING btree (queue, (
CASE
    WHEN (not_before > created) THEN not_before
    ELSE (0)::bigint
END), id);
CREATE INDEX pool_factory_tasks_dead ON public.pool_factory_tasks USING btree (queue, id) WHERE (state = 5);
CREATE INDEX pool_factory_tasks_due ON public.pool_factory_tasks USING btree (queue, state, priority, due, id);
CREATE INDEX pool_factory_tasks_key ON public.pool_factory_tasks USING btree (queue, key, state, id) WHERE (key IS NOT NULL);
