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
    payload text NOT NULL,
    created bigint,
    claimed bigint,
    first_id bigint,
    peer_crashes integer DEFAULT 0 NOT NULL,
    is_unique boolean DEFAULT false NOT NULL,
    is_cancelled boolean DEFAULT false NOT NULL,
    is_leaving boolean DEFAULT false NOT NULL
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
CREATE TABLE public.pool_factory_inbox (
    id bigint DEFAULT nextval('public.pool_factory_tasks_id_seq'::regclass) NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    key text COLLATE pg_catalog."C",
    priority integer DEFAULT 0,
    not_before bigint,
    created bigint DEFAULT ((date_part('epoch'::text, statement_timestamp()) * (1000)::double precision))::bigint NOT NULL,
    payload text NOT NULL,
    is_unique boolean DEFAULT false NOT NULL,
    is_merged boolean DEFAULT false NOT NULL,
    CONSTRAINT key_has_at_most_1024_bytes CHECK ((octet_length(key) <= 1024)),
    CONSTRAINT payload_has_at_most_1_mib CHECK ((octet_length(payload) <= 1048576)),
    CONSTRAINT priority_is_1_0_or_minus_1 CHECK ((priority = ANY (ARRAY[1, 0, '-1'::integer]))),
    CONSTRAINT queue_has_1_to_255_bytes CHECK (((octet_length(queue) >= 1) AND (octet_length(queue) <= 255)))
)
WITH (autovacuum_vacuum_scale_factor='0.02');
CREATE TABLE public.pool_factory_owners (
    id bigint NOT NULL,
    renewed bigint NOT NULL,
    doubted bigint,
    backend integer,
    queues text
);
CREATE TABLE public.pool_factory_queues (
    queue text NOT NULL COLLATE pg_catalog."C",
    is_paused boolean DEFAULT false NOT NULL,
    cancels bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.pool_factory_schedules (
    queue text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    declared bigint NOT NULL,
    last_tick bigint
);
CREATE TABLE public.pool_factory_version (
    format bigint NOT NULL
);
INSERT INTO public.pool_factory_inbox VALUES (8, 'paused', 'scheduleoften', 0, 1700000104011, 1700000104011, '"tick"', true, false);
INSERT INTO public.pool_factory_inbox VALUES (12, 'jobs', 'k', 0, 1700000104110, 1700000104110, '"key in inbox"', false, false);
INSERT INTO public.pool_factory_inbox VALUES (13, 'jobs', 'k', 0, 17468000104114, 1700000104113, '"far with key"', false, false);
INSERT INTO public.pool_factory_inbox VALUES (14, 'jobs', 'u', 0, 1700000104133, 1700000104133, '"replaced twin"', true, false);
INSERT INTO public.pool_factory_inbox VALUES (15, 'jobs', 'u', 0, 1700000104137, 1700000104137, '"unique"', true, false);
INSERT INTO public.pool_factory_owners VALUES (3092763787850293502, 1700000104077, NULL, 15079, '');
INSERT INTO public.pool_factory_owners VALUES (3093103375137484876, 1700000103427, NULL, 15067, '');
INSERT INTO public.pool_factory_queues VALUES ('jobs', false, 1);
INSERT INTO public.pool_factory_queues VALUES ('paused', true, 0);
INSERT INTO public.pool_factory_schedules VALUES ('paused', 'often', 1700000103496, 1700000104007);
INSERT INTO public.pool_factory_tasks OVERRIDING SYSTEM VALUE VALUES (1, 1700000100387, 3092763787850293502, NULL, 1, 0, 0, 0, 0, 'jobs', NULL, NULL, '"leaving"', 1700000100387, 1700000100856, NULL, 0, false, false, true);
INSERT INTO public.pool_factory_tasks OVERRIDING SYSTEM VALUE VALUES (6, 1700000101253, NULL, NULL, 4, 0, 0, 0, 0, 'jobs', 'k', NULL, '"key blocked"', 1700000101253, 1700000101253, NULL, 0, false, false, false);
INSERT INTO public.pool_factory_tasks OVERRIDING SYSTEM VALUE VALUES (5, 1700000101242, 3093103375137484876, NULL, 1, 0, 0, 0, 0, 'jobs', 'k', NULL, '"key claimed"', 1700000101242, 1700000101305, NULL, 0, false, false, false);
INSERT INTO public.pool_factory_tasks OVERRIDING SYSTEM VALUE VALUES (2, 1700000101345, NULL, NULL, 5, 0, 1, 0, 0, 'jobs', NULL, 'refused', '"dead"', 1700000101218, 1700000101305, NULL, 0, false, false, false);
INSERT INTO public.pool_factory_tasks OVERRIDING SYSTEM VALUE VALUES (7, 1700000102739, NULL, NULL, 4, 0, 0, 0, 0, 'jobs', 'k', NULL, '"key renumbered"', 1700000101238, 1700000101238, 4, 0, false, false, false);
INSERT INTO public.pool_factory_tasks OVERRIDING SYSTEM VALUE VALUES (3, 1700000101224, 3093103375137484876, NULL, 1, 0, 0, 0, 0, 'jobs', 'c', NULL, '"cancelled"', 1700000101224, 1700000101305, NULL, 0, false, true, false);
INSERT INTO public.pool_factory_tasks OVERRIDING SYSTEM VALUE VALUES (9, 1700000107051, NULL, NULL, 0, 0, 1, 0, 0, 'jobs', NULL, 'refused', '"retry"', 1700000104041, 1700000104041, NULL, 0, false, false, false);
INSERT INTO public.pool_factory_tasks OVERRIDING SYSTEM VALUE VALUES (10, 1700000104074, NULL, NULL, 0, 1, 0, 0, 0, 'jobs', NULL, NULL, '"plain"', 1700000104074, 1700000104074, NULL, 0, false, false, false);
INSERT INTO public.pool_factory_tasks OVERRIDING SYSTEM VALUE VALUES (11, 17468000104095, NULL, NULL, 0, 0, 0, 0, 0, 'jobs', NULL, NULL, '"far"', 1700000104094, 1700000104094, NULL, 0, false, false, false);
INSERT INTO public.pool_factory_version VALUES (2);
SELECT pg_catalog.setval('public.pool_factory_tasks_id_seq', 15, true);
ALTER TABLE public.pool_factory_inbox
    ADD CONSTRAINT a_unique_task_has_a_key CHECK (((key IS NOT NULL) OR (NOT is_unique))) NOT VALID;
ALTER TABLE public.pool_factory_inbox
    ADD CONSTRAINT not_before_is_in_milliseconds CHECK ((((not_before < 1000000000) OR (not_before > '100000000000'::bigint)) AND ((not_before < '1000000000000000'::bigint) OR (not_before > '10000000000000000'::bigint)))) NOT VALID;
ALTER TABLE ONLY public.pool_factory_inbox
    ADD CONSTRAINT pool_factory_inbox_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.pool_factory_owners
    ADD CONSTRAINT pool_factory_owners_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.pool_factory_queues
    ADD CONSTRAINT pool_factory_queues_pkey PRIMARY KEY (queue);
ALTER TABLE ONLY public.pool_factory_schedules
    ADD CONSTRAINT pool_factory_schedules_pkey PRIMARY KEY (queue, name);
ALTER TABLE ONLY public.pool_factory_tasks
    ADD CONSTRAINT pool_factory_tasks_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.pool_factory_version
    ADD CONSTRAINT pool_factory_version_pkey PRIMARY KEY (format);
CREATE INDEX pool_factory_inbox_due ON public.pool_factory_inbox USING btree (queue, (
CASE
    WHEN (not_before > created) THEN not_before
    ELSE (0)::bigint
END), id);
CREATE INDEX pool_factory_inbox_key ON public.pool_factory_inbox USING btree (queue, key, id) WHERE (key IS NOT NULL);
CREATE INDEX pool_factory_inbox_unmerged ON public.pool_factory_inbox USING btree (queue, id) WHERE (is_unique AND (NOT is_merged) AND (not_before > created));
CREATE INDEX pool_factory_inbox_urgent ON public.pool_factory_inbox USING btree (queue, COALESCE(priority, 0), (
CASE
    WHEN (not_before > created) THEN not_before
    ELSE (0)::bigint
END), id) WHERE (COALESCE(priority, 0) >= 0);
CREATE INDEX pool_factory_tasks_dead ON public.pool_factory_tasks USING btree (queue, id) WHERE (state = 5);
CREATE INDEX pool_factory_tasks_due ON public.pool_factory_tasks USING btree (queue, state, priority, due, id);
CREATE INDEX pool_factory_tasks_key ON public.pool_factory_tasks USING btree (queue, key, state, id) WHERE (key IS NOT NULL);
CREATE INDEX pool_factory_tasks_renumbered ON public.pool_factory_tasks USING btree (queue, first_id) WHERE (first_id IS NOT NULL);
CREATE INDEX pool_factory_tasks_retrying ON public.pool_factory_tasks USING btree (queue, id) WHERE ((state = 0) AND (error IS NOT NULL));
GRANT USAGE ON SEQUENCE public.pool_factory_tasks_id_seq TO PUBLIC;
