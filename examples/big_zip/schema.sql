CREATE TABLE deliveries (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    dag_id text NOT NULL,
    run_id text NOT NULL,
    file text NOT NULL,
    status text NOT NULL CHECK (status IN ('transforming', 'transformed', 'sent', 'failed')),
    lines bigint,
    error text,
    updated_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (dag_id, run_id)
);
