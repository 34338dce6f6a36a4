//! `adopt`, `rewrite` and `compare` on files as people have them.

use super::operating::{run, value};
use foldbook_cli::Target;
use serde_json::{Value, json};
use std::{fs, path::Path};

const CSV: &str = r#"stream,type,data,time,actor
account-1,AccountOpened,"{""owner"": ""x"", ""currency"": ""USD"", ""overdraft_limit"": 0}",1995-03-01T10:00:00Z,
account-1,Deposited,"{""amount"": 5, ""reference"": ""a, b; ü""}",1995-03-02T00:00:00Z,ada
"#;

const JSONL: &str = r#"{"stream": "account-1", "type": "AccountOpened", "time": "1995-03-01T10:00:00Z", "actor": null, "data": {"owner": "x", "currency": "USD", "overdraft_limit": 0}}
{"Stream": "account-1", "TYPE": "Deposited", "time": "1995-03-02T00:00:00Z", "actor": "ada", "version": "2", "data": "{\"amount\": 5.0, \"reference\": \"a, b; \\u00fc\"}"}"#;

fn adopting(folder: &Path, name: &str, text: &str, flags: &str) -> String {
    fs::write(folder.join(name), text).unwrap();
    format!("adopt {} {flags}", folder.join(name).display()).trim_end().into()
}

fn events(folder: &Path) -> Vec<Value> {
    run(folder, "events --json", 0).0.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn every_spelling_of_a_file_is_the_same_history() {
    let folder = tempfile::tempdir().unwrap();
    let (files, store) = (folder.path(), &folder.path().join("store"));
    assert_eq!(value(store, &adopting(files, "clean.csv", CSV, ""), 0)["new_events"], 2);
    let last = events(store).pop().unwrap();
    assert_eq!([&last["data"], &last["actor"]], [&json!({"amount": 5, "reference": "a, b; ü"}), &json!("ada")]);
    assert_eq!(value(store, "events --actor ada", 0), last);

    let semicolons = CSV.replace(",\"", ";\"").replace("\",1", "\";1").replace("1,", "1;").replace("Z,", "Z;");
    let spreadsheet = format!(
        "\u{feff}{}\n;;;;\n",
        semicolons.replace("stream,type,data,time,actor", "Stream; Type;DATA;Time;Actor;")
    );
    let postgres = CSV.replace("T10:00:00Z,", " 11:00:00.000123+01,\\N").replace("T00:00:00Z", " 00:00:00+00");
    let spellings = [
        ("excel.CSV", spreadsheet.replace('\n', "\r\n"), ""),
        ("postgres.csv", postgres.replace("5, ", "5,\n\n "), ""),
        ("local.csv", CSV.replace("T10:00:00Z", " 10:00").replace("T00:00:00Z", ""), "--zone Z"),
        (
            "epoch.csv",
            CSV.replace("1995-03-01T10:00:00Z", "794052000").replace("1995-03-02T00:00:00Z", "794102400.0"),
            "--epoch seconds",
        ),
        ("log.jsonl", JSONL.replace('\n', "\r\n\r\n").replace("{\"stream", "{\"id\": 1, \"stream"), "--ignore id"),
    ];
    for (name, text, flags) in spellings {
        // A run that finds nothing new and no divergence has read the very same events.
        let again = value(store, &adopting(files, name, &text, flags), 0);
        assert_eq!([&again["events"], &again["new_events"]], [2, 0], "{name}");
    }
}

#[test]
fn a_file_that_is_ambiguous_or_damaged_names_the_line_and_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let (files, store) = (folder.path(), &folder.path().join("store"));
    let csv = |from, to| ("a.csv", CSV.replace('\n', "\n\n").replace(from, to));
    let flawed = [
        (csv("1995-03-02T00:00:00Z", "03/02/1995"), "line 5: the time \"03/02/1995\" is not"),
        (csv("00:00:00Z,ada", "00:00:00,ada"), "give --zone"),
        (csv("1995-03-02T00:00:00Z", "794102400"), "line 5: the time 794102400 is a number"),
        (csv("actor", "user"), "line 1: the header: the field \"user\" is none of"),
        (csv(",time", ""), "line 1: the header: the field time is missing"),
        (csv(",ada", ",ada,more"), "line 5: it has 6 cells"),
        (("a.jsonl", String::new()), "is empty"),
        (csv(",ada", ""), "line 5: it has 4 cells"),
        (
            ("a.tsv", "stream\ttype\ttime\tdata\naccount-1\tDeposited\t\\N\t{\"a\": \"\\\\n\"}".into()),
            "line 2: its backslashes",
        ),
        (csv("ü\"\"}\"", "ü"), "line 5: a quote is never closed"),
        (("a.jsonl", JSONL.replace("\"ada\"", "\"ada\", \"Actor\": \"eve\"")), "line 2: the field actor comes twice"),
        (("a.jsonl", JSONL[..JSONL.len() - 9].into()), "line 2: it is not one JSON object"),
        (("a.jsonl", JSONL.replace("\"2\"", "0")), "line 2: versions count from 1"),
    ];
    for ((name, text), cause) in flawed {
        let said = run(store, &adopting(files, name, &text, ""), 1).1;
        assert!(said.contains(cause), "{cause}: {said}");
    }
    assert!(events(store).is_empty());
}

/// The real crate wrote the fixture: see `scripts/bench --help`.
#[tokio::test(flavor = "multi_thread")]
async fn a_table_of_dynamo_es_is_adopted_with_the_times_in_its_metadata() {
    use aws_sdk_dynamodb::types::{AttributeDefinition, BillingMode, KeySchemaElement, KeyType};
    let folder = tempfile::tempdir().unwrap();
    let target = Target { data_dir: Some(folder.path().into()), ..Target::default() };
    let connection = target.open_or_create(ledger::app()).await.unwrap();
    let client = aws_sdk_dynamodb::Client::new(&connection.config);
    let mut table = client.create_table().table_name("Events").billing_mode(BillingMode::PayPerRequest);
    for (name, kind, role) in [("AggregateTypeAndId", "S", KeyType::Hash), ("AggregateIdSequence", "N", KeyType::Range)]
    {
        let attribute = AttributeDefinition::builder().attribute_name(name).attribute_type(kind.into()).build();
        let key = KeySchemaElement::builder().attribute_name(name).key_type(role).build();
        table = table.attribute_definitions(attribute.unwrap()).key_schema(key.unwrap());
    }
    table.send().await.unwrap();
    for line in include_str!("../../../fixtures/dynamo-es.jsonl").lines() {
        let item: serde_dynamo::Item = serde_json::from_str(line).unwrap();
        client.put_item().table_name("Events").set_item(Some(item.into())).send().await.unwrap();
    }
    drop(connection);

    let adopt = "adopt --unchecked --from-dynamo-es Events --actor-from /metadata/user --time-from";
    assert!(run(folder.path(), &format!("{adopt} /metadata/at"), 1).1.contains(r#"its metadata has ["time","user"]"#));
    let mistyped = format!("{adopt} /metadata/time").replace("/user", "/usr");
    assert!(run(folder.path(), &mistyped, 1).1.contains(r#"no event has an actor at "/metadata/usr""#));
    assert_eq!(value(folder.path(), &format!("{adopt} /metadata/time"), 0)["new_events"], 12);
    let event =
        events(folder.path()).into_iter().find(|one| one["stream"] == "account-1" && one["version"] == 3).unwrap();
    assert_eq!([&event["time"], &event["actor"]], ["1995-01-01T00:00:04.000Z", "ada"]);
}

#[test]
fn a_rewritten_store_compares_equal_to_itself_and_not_to_another_export() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    let (old, new) = (&folder.path().join("old"), &folder.path().join("new"));
    run(old, &adopting(folder.path(), "a.csv", CSV, ""), 0);
    let rewrite = format!("rewrite --from-data-dir {} --report {}", path("old"), path("heads"));
    let said = run(new, &format!("{rewrite} --through mend"), 1).1;
    assert!(said.contains(r#"there is no transformation "mend""#), "{said}");
    let said = run(new, &rewrite, 0).0;
    assert!(said.contains("Written: events 2") && said.contains("readers start again from 0"), "{said}");
    assert!(fs::read_to_string(path("heads")).unwrap().contains(r#""keeps_versions":true"#));

    let compare = |export: &str, flag: &str| {
        let arguments = ["compare", &path(export), flag, &path("recording")];
        foldbook_tests::foldbook_command(super::FOLDBOOK).args(arguments).output().unwrap().status.code()
    };
    run(old, &format!("export {}", path("old.jsonl")), 0);
    run(new, &format!("export {}", path("new.jsonl")), 0);
    let codes = [("new.jsonl", "--record"), ("new.jsonl", "--against"), ("old.jsonl", "--against")]
        .map(|(export, flag)| compare(export, flag));
    assert_eq!(codes, [0, 0, 1].map(Some));
}
