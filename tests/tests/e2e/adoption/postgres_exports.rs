//! One table in each way that PostgreSQL writes it. Each file gives the same events, or names its cause.

use super::files::read;
use crate::postgres::Server;
use serde_json::{Value, json};

const TABLE: &str =
    "CREATE TABLE events (stream text, type text, data json, time timestamptz, actor text, version int)";
const ROWS: &str = "SELECT stream, type, data, time, actor, version FROM events ORDER BY version";

/// What becomes of a file.
enum Due {
    /// It is read. With nothing to settle its backslashes, it may first ask for this reading of them.
    Read(&'static str),
    /// It is refused with these words.
    Refused(&'static str),
}

const LITERAL: Due = Due::Read("--backslashes literal");
const DOUBLED: Due = Due::Read("--backslashes doubled");

/// An account's opening, and a deposit with each of these references.
fn history(references: &[&str]) -> Vec<Value> {
    let opened = ("AccountOpened", json!({"owner": "jwt:ada", "currency": "USD", "overdraft_limit": 0}));
    let deposits = references.iter().map(|reference| ("Deposited", json!({"amount": 5, "reference": reference})));
    let event = |(version, (kind, data))| {
        let time = "2024-03-01T10:00:00.168Z";
        json!({"stream": "account-1", "type": kind, "data": data, "time": time, "actor": "Zoë O'Neil", "version": version})
    };
    (1..).zip([opened].into_iter().chain(deposits)).map(event).collect()
}

/// The name of each way, its file, and what is due.
fn files(server: &Server) -> Vec<(String, Vec<u8>, Due)> {
    let as_json = format!("SELECT row_to_json(e) FROM ({ROWS}) e");
    let as_array = format!("SELECT json_agg(e) FROM ({ROWS}) e");
    let as_bytes = ROWS.replace("data,", "convert_to(data::text, 'UTF8') AS data,");
    let ways = [
        ("-q", format!("COPY ({ROWS}) TO STDOUT CSV HEADER"), LITERAL),
        ("-q", format!("COPY ({ROWS}) TO STDOUT (FORMAT csv, HEADER, DELIMITER ';', FORCE_QUOTE *)"), LITERAL),
        ("-q", format!(r"COPY ({ROWS}) TO STDOUT (FORMAT csv, HEADER, ESCAPE '\')"), DOUBLED),
        ("-q", format!("COPY ({ROWS}) TO STDOUT (HEADER)"), DOUBLED),
        ("-q", format!("COPY ({ROWS}) TO STDOUT (HEADER, DELIMITER ',')"), DOUBLED),
        ("-q", format!(r"\copy ({as_json}) TO STDOUT"), DOUBLED),
        ("-q", format!(r"\copy ({as_array}) TO STDOUT"), DOUBLED),
        ("-qAt", as_json.clone(), LITERAL),
        ("-qAt", as_array, LITERAL),
        ("--csv", ROWS.into(), LITERAL),
        ("-q", format!("SET timezone = 'Asia/Kolkata'; COPY ({ROWS}) TO STDOUT CSV HEADER"), LITERAL),
        ("-q", format!("COPY ({as_bytes}) TO STDOUT CSV HEADER"), LITERAL),
        ("-q", format!("COPY ({as_bytes}) TO STDOUT (HEADER)"), DOUBLED),
        ("-q", format!("SET bytea_output = escape; COPY ({as_bytes}) TO STDOUT CSV HEADER"), DOUBLED),
        ("-q", format!("SET client_encoding = LATIN1; COPY ({ROWS}) TO STDOUT CSV HEADER"), Due::Refused("iconv")),
        ("-q", format!("SET datestyle = SQL; COPY ({ROWS}) TO STDOUT CSV HEADER"), Due::Refused("year first")),
        ("-q", format!("COPY ({ROWS}) TO STDOUT"), Due::Refused("no header")),
        ("-q", format!("COPY ({as_json}) TO STDOUT CSV"), Due::Refused("psql -At")),
        ("-q", format!("COPY ({ROWS}) TO STDOUT BINARY"), Due::Refused("not UTF-8")),
        ("-qAt", ROWS.into(), Due::Refused("no header")),
        ("-qA", ROWS.into(), Due::Refused("--csv")),
        ("-q", ROWS.into(), Due::Refused("--csv")),
    ];
    let write = |(flags, sql, due): (&str, String, Due)| {
        (format!("psql {flags} {sql}"), server.output_of("psql", &["-X", flags, "-c", &sql]), due)
    };
    let dump = ("pg_dump".into(), server.output_of("pg_dump", &["--data-only"]), Due::Refused("SQL dump"));
    ways.into_iter().map(write).chain([dump]).collect()
}

#[tokio::test]
async fn each_way_of_writing_a_table_gives_the_same_events_or_names_its_cause() {
    let server = Server::start();
    let database = server.connect().await;
    database.batch_execute(TABLE).await.unwrap();
    let all_kinds = ["José", "5\" disk, \"new\"; a|b", "two\r\nlines\tand a tab", r"C:\temp\new", r"\N", r"ends in \"];
    // Only the first table settles how backslashes are read. Its JSON also has line breaks of its own.
    let tables = [(history(&all_kinds), true), (history(&["two\nlines"]), false), (history(&[r"C:\temp"]), false)];
    let mut wrong = Vec::new();
    for (events, is_settled) in tables {
        let rows = if is_settled { format!("{:#}", json!(events)) } else { json!(events).to_string() };
        let fill = "INSERT INTO events SELECT * FROM json_populate_recordset(NULL::events, $1::text::json)";
        database.batch_execute("TRUNCATE events").await.unwrap();
        database.execute(fill, &[&rows]).await.unwrap();
        for (way, file, due) in files(&server) {
            let found = read(&file, "");
            let says = |words| found.as_ref().is_err_and(|said| said.contains(words));
            let is_right = match due {
                Due::Read(flag) => {
                    let needs_the_flag = !is_settled && says(flag);
                    (needs_the_flag || found.as_ref() == Ok(&events)) && read(&file, flag).as_ref() == Ok(&events)
                }
                Due::Refused(words) if says("--backslashes doubled") => {
                    read(&file, "--backslashes literal").is_err_and(|said| said.contains(words))
                }
                Due::Refused(words) => says(words),
            };
            wrong.extend((!is_right).then(|| format!("{way}\n  {found:?}")));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
