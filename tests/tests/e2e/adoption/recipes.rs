//! The SQL in docs/history-files.md, on tables with the shape of each event store's.

use crate::postgres::Server;
use foldbook::copy::{Adoption, Copier};
use foldbook_tests::{Stack, column};
use serde_json::json;
use std::{fs, path::Path};

/// The history that every store's table is filled from. Its `fields` are spelled as in Rust, and `camel` as in Java.
const HISTORY: &str = r#"
    SET timezone = 'America/New_York';
    CREATE TABLE history (n int, id uuid, version int, type text, fields text, time timestamptz);
    INSERT INTO history SELECT n, ('00000000-0000-0000-0000-00000000000' || id)::uuid, version, type, fields,
        '2024-03-01 10:00:00.168+00'::timestamptz + n * interval '1 hour'
    FROM (VALUES
        (6, 2, 2, 'AccountClosed', '{}'),
        (4, 1, 3, 'Withdrew', '{"amount": 30}'),
        (3, 1, 2, 'Deposited', '{"amount": 100, "reference": "José''s C:\\temp"}'),
        (2, 2, 1, 'AccountOpened', '{"owner": "jwt:bo", "currency": "EUR", "overdraft_limit": 0}'),
        (1, 1, 1, 'AccountOpened', '{"owner": "jwt:ada", "currency": "USD", "overdraft_limit": 50}')
    ) AS row (n, id, version, type, fields);
    ALTER TABLE history ADD camel text GENERATED ALWAYS AS (replace(fields, '_limit', 'Limit')) STORED;
"#;

/// Each store's heading in the page, and its tables. Each also holds something that is no account's event.
const STORES: [(&str, &str); 6] = [
    (
        "Your own table",
        "CREATE TABLE account_events (id bigint, account_id uuid, version int, type text, data jsonb, created_at timestamptz);
        INSERT INTO account_events SELECT n, id, version, type, fields::jsonb, time FROM history",
    ),
    (
        "Marten",
        r#"CREATE TABLE mt_streams (id uuid PRIMARY KEY, type varchar, version bigint, tenant_id varchar DEFAULT '*DEFAULT*');
        CREATE TABLE mt_events (seq_id bigint PRIMARY KEY, id uuid NOT NULL, stream_id uuid REFERENCES mt_streams,
            version bigint NOT NULL, data jsonb NOT NULL, type varchar(500) NOT NULL, timestamp timestamptz NOT NULL,
            tenant_id varchar DEFAULT '*DEFAULT*', mt_dotnet_type varchar, is_archived bool DEFAULT false);
        INSERT INTO mt_streams SELECT id, 'account', max(version) FROM history GROUP BY id;
        INSERT INTO mt_events SELECT n, gen_random_uuid(), id, version,
            replace(replace(replace(camel, '"o', '"O'), '"c', '"C'), '"a', '"A')::jsonb,
            lower(replace(type, 'Account', 'Account_')), time, '*DEFAULT*', 'Bank.' || type || ', Bank' FROM history;
        INSERT INTO mt_streams VALUES (md5('cart')::uuid, 'cart', 1);
        INSERT INTO mt_events VALUES (9, gen_random_uuid(), md5('cart')::uuid, 1, '{}', 'cart_emptied', now())"#,
    ),
    (
        "MessageDB",
        "CREATE SCHEMA message_store;
        CREATE TABLE message_store.messages (global_position bigserial PRIMARY KEY, position bigint NOT NULL,
            time timestamp NOT NULL, stream_name text NOT NULL, type text NOT NULL, data jsonb, metadata jsonb,
            id uuid NOT NULL DEFAULT gen_random_uuid());
        INSERT INTO message_store.messages
            SELECT n, version - 1, time AT TIME ZONE 'UTC', 'account-' || id, type, nullif(camel, '{}')::jsonb FROM history;
        INSERT INTO message_store.messages VALUES (9, 0, now(), 'account:command-1', 'Deposit')",
    ),
    (
        "Axon",
        r#"CREATE TABLE domain_event_entry (global_index bigint PRIMARY KEY, aggregate_identifier varchar(255) NOT NULL,
            sequence_number bigint NOT NULL, type varchar(255), payload_type varchar(255) NOT NULL, payload oid NOT NULL,
            time_stamp varchar(255) NOT NULL, event_identifier varchar(255) NOT NULL DEFAULT gen_random_uuid(),
            payload_revision varchar(255), meta_data oid);
        INSERT INTO domain_event_entry SELECT 50 - n, id, version - 1, 'Account',
            CASE n WHEN 4 THEN 'com.bank.Events$' || type ELSE 'com.bank.' || type || 'Event' END,
            lo_from_bytea(0, convert_to(camel, 'UTF8')),
            to_char(time AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"') FROM history;
        INSERT INTO domain_event_entry VALUES (9, 'c', 0, 'Cart', 'com.bank.Emptied', lo_from_bytea(0, '{}'), '')"#,
    ),
    (
        "Rails Event Store",
        "CREATE TABLE event_store_events (id bigint PRIMARY KEY, event_id uuid NOT NULL, event_type varchar NOT NULL,
            data bytea NOT NULL, created_at timestamp(6) NOT NULL, valid_at timestamp(6), metadata bytea);
        CREATE TABLE event_store_events_in_streams (id bigint PRIMARY KEY, stream varchar NOT NULL, position int,
            event_id uuid NOT NULL, created_at timestamp(6) NOT NULL);
        INSERT INTO event_store_events
            SELECT n, md5(n::text)::uuid, 'Banking::' || type, convert_to(fields, 'UTF8'), time AT TIME ZONE 'UTC' FROM history;
        INSERT INTO event_store_events_in_streams
            SELECT n, 'Banking::Account$' || id, CASE WHEN n IN (1, 3, 4) THEN version - 1 END, md5(n::text)::uuid, now()
            FROM history;
        INSERT INTO event_store_events_in_streams VALUES (9, '$by_type_Banking::Withdrew', NULL, md5('4')::uuid, now())",
    ),
    (
        "cqrs-es",
        "CREATE TABLE events (aggregate_type text NOT NULL, aggregate_id text NOT NULL, sequence bigint NOT NULL,
            event_type text NOT NULL, event_version text NOT NULL, payload json NOT NULL, metadata json NOT NULL,
            PRIMARY KEY (aggregate_type, aggregate_id, sequence));
        INSERT INTO events SELECT 'Account', id, version, 'AccountEvent::' || type, '1.0',
            CASE fields WHEN '{}' THEN to_json(type) ELSE json_build_object(type, fields::json) END,
            json_build_object('time', time) FROM history;
        INSERT INTO events VALUES ('Cart', 'c', 1, 'Emptied', '1.0', to_json('Emptied'::text), '{}')",
    ),
];

/// The first block of code in this language after a heading.
fn block<'a>(page: &'a str, heading: &str, language: &str) -> &'a str {
    let section = page.split_once(&format!("# {heading}\n")).expect(heading).1;
    section.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

#[tokio::test]
async fn each_recipe_of_the_page_adopts_the_same_history() {
    let page = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/history-files.md")).unwrap();
    let steps = block(&page, "From PostgreSQL", "sh");
    let flags = steps.split_once("adopt history.csv").unwrap().1.split_once("--dry-run").unwrap().0;
    let server = Server::start();
    let database = server.connect().await;
    database.batch_execute(HISTORY).await.unwrap();
    database.batch_execute("ALTER DATABASE postgres SET timezone = 'Asia/Tokyo'").await.unwrap();
    let stack = Stack::ledger().await;
    let query = stack.folder().join("export.sql");
    let path = stack.folder().join("history.csv");

    // The first adopts it. A later one that finds nothing new and no divergence has read the very same events.
    for (index, (store, tables)) in STORES.into_iter().enumerate() {
        database.batch_execute(tables).await.expect(store);
        fs::write(&query, block(&page, store, "sql")).unwrap();
        let [from, to] = [&query, &path].map(|path| path.to_str().unwrap());
        server.output_of("psql", &["-Xq", "-v", "ON_ERROR_STOP=1", "-f", from, "-o", to]);
        let entries = || foldbook_cli::entries_of_file(&path, flags);
        let adopted = Copier::of(&stack.store).adopt(entries, Adoption::default()).await.expect(store);
        let new_events = if index == 0 { 5 } else { 0 };
        assert_eq!((adopted.events, adopted.new_events, adopted.problems), (5, new_events, vec![]), "{store}");
    }

    let id = "00000000-0000-0000-0000-000000000001";
    assert_eq!(stack.api.account(id).await, (3, 70));
    let events = stack.api.items(&format!("/accounts/{id}/events")).await;
    assert_eq!(events[1]["data"], json!({"amount": 100, "reference": r"José's C:\temp"}));
    assert_eq!(column(&events, "/time")[0], "2024-03-01T11:00:00.168Z");
}
