//! Files as databases and spreadsheets write them. Each is read exactly, or refused with its cause.

use flate2::{Compression, write::GzEncoder};
use foldbook_core::erased::RawEvent;
use futures::{StreamExt, executor::block_on_stream};
use serde_json::{Value, json};
use std::{fs, io::Write, path::Path};

const HEADER: &str = "stream,type,data,time";
const TIME: &str = "2024-03-01T11:00:00Z";
/// The reference of the deposit in `clean.csv`.
const REFERENCE: &str = "José\nC:\\temp";

pub(super) fn fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/history").join(name)).unwrap()
}

fn text_of(name: &str) -> String {
    String::from_utf8(fixture(name)).unwrap()
}

pub(super) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

/// An event with its data parsed, so that two spellings of it are equal.
fn comparable(event: RawEvent) -> Value {
    let RawEvent { stream, kind, data, time, actor, version, .. } = event;
    let data: Value = data.parse().unwrap_or_else(|_| data.into());
    json!({"stream": stream, "type": kind, "data": data, "time": time, "actor": actor, "version": version})
}

/// The events of a file, or all its problems. Its name always ends in `.csv`, which must not matter.
pub(super) fn read(file: impl AsRef<[u8]>, flags: &str) -> Result<Vec<Value>, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("history.csv");
    fs::write(&path, file).unwrap();
    let mut events = Vec::new();
    let mut problems = Vec::new();
    for entry in block_on_stream(foldbook_cli::entries_of_file(&path, flags).take(100_000)) {
        match entry.map(|entry| (entry.place, entry.event)) {
            Ok((_, Ok(event))) => events.push(comparable(event)),
            Ok((place, Err(cause))) => problems.push(format!("{place}: {cause}")),
            Err(error) => problems.push(error.to_string()),
        }
    }
    if problems.is_empty() { Ok(events) } else { Err(problems.join("\n")) }
}

/// Checks that the file is refused with all these words, and gives the whole message.
#[track_caller]
pub(super) fn refused(file: impl AsRef<[u8]>, flags: &str, words: &[&str]) -> String {
    let said = read(file, flags).expect_err(&format!("it was read, where {words:?} was due"));
    assert!(words.iter().all(|word| said.contains(word)), "{words:?} is not in: {said}");
    said
}

/// What `clean.csv` holds, but for the deposit's reference.
fn history_with(reference: &str) -> Result<Vec<Value>, String> {
    let event = |version: u64, kind: &str, data: Value, hour: u8| {
        let time = format!("2024-03-01T{hour}:00:00.000Z");
        json!({"stream": "account-1", "type": kind, "data": data, "time": time, "actor": "system:adopted", "version": version})
    };
    Ok(vec![
        event(1, "AccountOpened", json!({"owner": "jwt:ada", "currency": "USD", "overdraft_limit": 0}), 10),
        event(2, "Deposited", json!({"amount": 5, "reference": reference}), 11),
    ])
}

/// `clean.csv` as JSON Lines, with this in the quotes of the deposit's reference.
fn json_lines_with(spelling: &str) -> String {
    text_of("copy-doubled.jsonl").replace(r"Jos\\u00e9\\nC:\\\\temp", spelling)
}

#[test]
fn backslashes_that_may_have_been_doubled_stop_the_run_and_each_reading_has_a_flag() {
    let file = fixture("copy-doubled.jsonl");
    let said = refused(&file, "", &["line 2: ", "doubled", "--backslashes doubled", "--backslashes literal"]);
    assert!(!said.contains("Jos"), "{said}");
    assert_eq!(read(&file, "--backslashes doubled"), history_with(REFERENCE));
    assert_eq!(read(&file, "--backslashes literal"), history_with(r"Jos\u00e9\nC:\\temp"));
}

#[test]
fn a_tsv_takes_the_same_flag_for_its_backslashes() {
    let file = text_of("true-backslash.tsv");
    assert_eq!(read(&file, "--backslashes literal"), history_with(REFERENCE));
    assert_eq!(read(&file, ""), history_with(REFERENCE));
    refused(&file, "--backslashes doubled", &["line 3: ", "not doubled"]);

    let unclear = file.replace(r"Jos\u00e9\n", "");
    refused(&unclear, "", &["line 3: ", "--backslashes doubled", "--backslashes literal"]);
    assert_eq!(read(&unclear, "--backslashes literal"), history_with(r"C:\temp"));
    assert_eq!(read(&unclear, "--backslashes doubled"), history_with("C:\temp"));
}

#[test]
fn backslashes_that_read_in_only_one_way_need_no_flag() {
    let spellings = [
        (r"a\nb", "a\nb"),
        (r#"5\" disk"#, "5\" disk"),
        (r"C:\\temp\n", "C:\\temp\n"),
        (r"C:\\windows", r"C:\windows"),
        (r#"5\\" disk\\n"#, "5\" disk\n"),
    ];
    for (spelling, reference) in spellings {
        assert_eq!(read(json_lines_with(spelling), ""), history_with(reference), "{spelling}");
    }
    let in_an_ignored_field = json_lines_with("a").replace(r#""version""#, r#""path":"C:\\temp","version""#);
    assert_eq!(read(in_an_ignored_field, "--ignore path"), history_with("a"));
    refused(json_lines_with(r"a\u00e9"), "--backslashes doubled", &["line 2: ", "not doubled"]);
}

#[test]
fn a_later_line_can_settle_how_backslashes_are_read() {
    for (later, reference) in [(r"a\nb", r"C:\temp"), (r#"5\\" disk"#, "C:\temp")] {
        let events = read(json_lines_with(r"C:\\temp") + &json_lines_with(later), "").unwrap();
        assert_eq!(events[1]["data"]["reference"], reference);
    }
}

#[test]
fn an_odd_escape_beside_the_data_does_not_hide_its_doubling() {
    let data = r#"{"amount":5,"reference":"a\\nb"}"#;
    let file =
        format!("stream\ttype\ttime\tdata\tactor\tblob\naccount-1\tDeposited\t{TIME}\t{data}\ta\\fb\t\\0\\377\n");
    refused(file, "--ignore blob", &["line 2: ", "--backslashes doubled"]);
}

#[test]
fn a_lone_quote_in_a_tsv_is_text() {
    assert_eq!(read(fixture("lone-quote.tsv"), ""), history_with("5\" disk"));
}

#[test]
fn a_file_that_does_not_quote_its_data_never_takes_text_for_quoting() {
    let file = |column: &str, text: &str| {
        let row = format!("Deposited\taccount-1\t{TIME}\t{{\"amount\":5}}\t");
        format!("type\tstream\ttime\tdata\t{column}\n{row}{text}\n{row}\n")
    };
    refused(file("actor", "\"Bo\" Li"), "", &["line 2: a cell starts with a quote"]);
    refused(file("note", "\"left open"), "--ignore note", &["line 2: a cell starts with a quote"]);
}

#[test]
fn utf16_is_read() {
    assert_eq!(read(fixture("utf16.csv"), ""), history_with(REFERENCE));
    let json = format!("\u{feff}{}", json_lines_with("é😀"));
    assert_eq!(read(Vec::from_iter(json.encode_utf16().flat_map(u16::to_be_bytes)), ""), history_with("é😀"));
}

#[test]
fn another_encoding_is_refused_at_its_line_and_never_repaired() {
    for (file, line) in [(json_lines_with("~"), "line 2: "), (text_of("clean.csv").replace("Jos", "~"), "line 3: ")] {
        let latin1 = Vec::from_iter(file.bytes().map(|byte| if byte == b'~' { 0xe9 } else { byte }));
        refused(&latin1, "", &[line, "not UTF-8", "iconv"]);
        refused([b"\xef\xbb\xbf", &latin1[..]].concat(), "", &[line, "not UTF-8"]);
    }
    refused(b"PK\x03\x04\x14\x00\x06\x00", "", &["not UTF-8", "unpack"]);
}

#[test]
fn a_json_array_is_read_and_so_are_objects_that_span_lines() {
    let array: Value = text_of("array.json").parse().unwrap();
    let files =
        [text_of("array.json"), array.to_string(), format!("{array:#}"), format!("{:#}\n{:#}", array[0], array[1])];
    for file in files {
        assert_eq!(read(&file, ""), history_with(REFERENCE), "{file}");
    }
}

#[test]
fn damaged_json_names_its_place() {
    let array = text_of("array.json");
    refused(array.replace(']', ""), "", &["line 1: ", "array is never closed"]);
    refused(array.replace('\n', "").replace(":2}", ":\"two\"}"), "", &["line 1, item 2: the version"]);
    let said = refused(r#"["Ada Lovelace"]"#, "", &["line 1, item 1: it is not one JSON object"]);
    assert!(!said.contains("Ada"), "{said}");

    let file = format!("{{\"stream\": \"acc\n\n{}", json_lines_with("a").replace(":2}", ":2,}"));
    assert_eq!(refused(file, "", &["line 1: it is not one JSON", "line 4: it is not one JSON"]).lines().count(), 2);
}

#[test]
fn a_gzipped_file_is_read_to_its_last_member_and_a_cut_one_is_refused() {
    for name in ["clean.csv", "utf16.csv", "array.json"] {
        let file = fixture(name);
        let (start, end) = file.split_at(file.len() / 2);
        assert_eq!(read([gzip(start), gzip(end)].concat(), ""), history_with(REFERENCE), "{name}");
        let packed = gzip(&file);
        refused(&packed[..packed.len() - 4], "", &["gzip"]);
    }
}

#[test]
fn the_format_comes_from_the_content_and_not_from_the_name() {
    let folder = tempfile::tempdir().unwrap();
    for (name, file) in [("history.txt", text_of("clean.csv")), ("history.csv", json_lines_with("a"))] {
        let path = folder.path().join(name);
        fs::write(&path, file).unwrap();
        let entries = block_on_stream(foldbook_cli::entries_of_file(&path, ""));
        assert_eq!(
            Vec::from_iter(entries.map(|entry| entry.unwrap().event.unwrap().kind)),
            ["AccountOpened", "Deposited"]
        );
    }
}

#[test]
fn a_row_is_named_by_its_first_line_whatever_ends_the_lines() {
    let file =
        format!("\n{HEADER}\n\naccount-1,Deposited,\"{{\n\n}}\",never\n,,,\n{HEADER}\naccount-1,Deposited,,never");
    for ending in ["\n", "\r\n", "\r"] {
        let said = refused(file.replace('\n', ending), "", &["line 4: the time", "line 9: the time"]);
        assert_eq!(said.lines().count(), 2, "{said}");
    }
}

#[test]
fn a_record_has_a_limit_and_a_file_has_none() {
    let long = "a".repeat(4 << 20);
    refused(json_lines_with(&long), "", &["line 2: ", "over the limit of 4 MiB"]);
    refused(text_of("clean.csv").replace("Jos", &long), "", &["line 3: ", "over the limit of 4 MiB"]);

    let items = json_lines_with(&long[..100_000]).replace('\n', ",").repeat(100);
    assert_eq!(read(format!("[{}]", items.trim_end_matches(',')), "").unwrap().len(), 200);
}

#[test]
fn a_file_without_its_header_is_refused_and_not_quoted() {
    let rows = text_of("true-backslash.tsv").split_once('\n').unwrap().1.to_owned();
    let said = refused(rows, "", &["line 1: ", "no header", "INTO OUTFILE"]);
    assert!(!said.contains("account-1"), "{said}");
}

/// As MySQL's manual has it: a backslash goes before a backslash, and before a quote that encloses cells.
#[test]
fn the_escapes_of_mysqls_into_outfile_are_read() {
    let opened = r#"{"owner": "jwt:ada", "currency": "USD", "overdraft_limit": 0}"#;
    let deposited = "{\"amount\": 5,\n\t\"reference\": \"5\\\" disk\\n\"}";
    let file = |delimiter: &str, cell: fn(String) -> String| {
        let [opened, deposited] = [opened, deposited].map(|data| cell(data.replace('\\', r"\\")));
        let rows = [
            ["stream", "type", "data", "time", "actor", "version"],
            ["account-1", "AccountOpened", &opened, "2024-03-01 10:00:00", r"\N", "1"],
            ["account-1", "Deposited", &deposited, "2024-03-01 11:00:00", r"\N", "2"],
        ];
        rows.map(|row| row.join(delimiter) + "\n").concat()
    };
    let enclosed = file(",", |data| format!("\"{}\"", data.replace('"', "\\\"")));
    let by_default = file("\t", |data| data.replace('\n', "\\\n").replace('\t', "\\\t"));
    for file in [enclosed, by_default] {
        assert_eq!(read(&file, "--zone UTC"), history_with("5\" disk\n"), "{file}");
    }
}

#[test]
fn an_export_of_dynamodb_is_named_with_the_way_on() {
    let item = r#"{"Item":{"stream":{"S":"account-1"},"type":{"S":"AccountClosed"},"version":{"N":"2"}}}"#;
    refused(gzip(item.as_bytes()), "", &["line 1: ", "DynamoDB", "--from-dynamo-es", "jq"]);
}

#[test]
fn data_in_bytes_is_read_and_what_is_no_json_is_named() {
    let file = |data: &[u8]| format!("{HEADER}\naccount-1,Deposited,\\x{},{TIME}\n", hex::encode(data));
    let data = json!({"amount": 5, "reference": REFERENCE});
    assert_eq!(read(file(data.to_string().as_bytes()), "").unwrap()[0]["data"], data);
    refused(file(b"\xac\xed\x00\x05"), "", &["line 2: the data is bytes"]);
    let said = refused(file(b"---\n:name: Ada\n"), "", &["line 2: the data is not JSON", "YAML"]);
    assert!(!said.contains("Ada"), "{said}");
}

fn closed_at(time: &str) -> String {
    format!("{HEADER}\naccount-1,AccountClosed,,\"{time}\"\n")
}

#[track_caller]
fn in_utc(time: &str, flags: &str) -> Value {
    read(closed_at(time), flags).unwrap()[0]["time"].clone()
}

#[test]
fn local_times_are_read_in_a_named_zone() {
    let events = read(fixture("local-time.csv"), "--zone Europe/Amsterdam").unwrap();
    assert_eq!([&events[0]["time"], &events[1]["time"]], ["2024-03-01T09:00:00.000Z", "2024-03-01T10:00:00.000Z"]);
    assert_eq!(in_utc("2024-07-01 12:00", "--zone europe/amsterdam"), "2024-07-01T10:00:00.000Z");
    for zone in ["-05", "-05:00", "-0500"] {
        assert_eq!(in_utc("2024-07-01", &format!("--zone {zone}")), "2024-07-01T05:00:00.000Z");
    }
    // People mean New York by the first, and POSIX takes the second to lie west of Greenwich.
    for zone in ["EST", "UTC+2"] {
        refused(fixture("local-time.csv"), &format!("--zone {zone}"), &["such as Europe/Amsterdam"]);
    }
}

#[test]
fn times_are_read_as_java_go_and_others_print_them() {
    let with_an_offset = [
        "2024-03-01T11:00+01:00[Europe/Amsterdam]",
        "2024-03-01T10:00Z",
        "Fri Mar 01 10:00:00 UTC 2024",
        "2024-03-01 11:00:00 +0100 CET",
        "2024-03-01 14:00:00.000999999 +0400 +04 m=+0.000012345",
        "Fri Mar 01 2024 11:00:00 GMT+0100 (Central European Standard Time)",
        "2024-03-01 11:00:00.0000000 +01:00",
        "2024-03-01 10:00:00 UTC",
    ];
    for time in with_an_offset {
        assert_eq!(in_utc(time, "--zone Asia/Tokyo"), "2024-03-01T10:00:00.000Z", "{time}");
    }
    for time in ["2024-03-01 11:00:00.0", "Fri Mar 01 11:00:00 CET 2024", "2024/03/01 11:00:00", "2024-3-1 11:00"] {
        assert_eq!(in_utc(time, "--zone Europe/Amsterdam"), "2024-03-01T10:00:00.000Z", "{time}");
        refused(closed_at(time), "", &["line 2: ", "--zone"]);
    }
    refused(closed_at("Fri Mar 01 11:00:00 IST 2024"), "--zone Europe/Amsterdam", &["IST", "--zone"]);
    for time in ["01/03/2024 10:00", "24/03/01 10:00:00", "2024-03-01 10:00:00 PM", "2024-03-01 10:15:60", "1969-12-31"]
    {
        refused(closed_at(time), "--zone Z", &["line 2: the time"]);
    }
}

#[test]
fn an_hour_that_occurs_twice_or_never_is_named_and_each_reading_has_a_flag() {
    let zone = "--zone Europe/Amsterdam";
    for (day, words) in [("2024-10-27", "occurs twice"), ("2024-03-31", "never occurs")] {
        let time = format!("{day} 02:30:00");
        let readings = [format!("{day}T00:30:00.000Z"), format!("{day}T01:30:00.000Z")];
        refused(closed_at(&time), zone, &["line 2: ", words, &readings[0], &readings[1], "--ambiguous-time"]);
        assert_eq!(in_utc(&time, &format!("{zone} --ambiguous-time earlier")), readings[0]);
        assert_eq!(in_utc(&time, &format!("{zone} --ambiguous-time later")), readings[1]);
    }
    assert_eq!(in_utc("Sun Oct 27 02:30:00 CEST 2024", zone), "2024-10-27T00:30:00.000Z");
    assert_eq!(in_utc("Sun Oct 27 02:30:00 CET 2024", zone), "2024-10-27T01:30:00.000Z");
}
