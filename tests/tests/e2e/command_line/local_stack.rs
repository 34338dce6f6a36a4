//! The data folder and the command line's own plumbing: who holds the folder, what a crash or an
//! erasure leaves in it, and what reaches the terminal.

#![cfg(unix)]

use axum::{Router, extract::Request, http::HeaderMap, middleware::Next};
use dynoxide::storage::Storage;
use foldbook_cli::local::{self, Emulator, ShardReader};
use foldbook_tests::{Answer, Api, ServedAws, Server, foldbook_command, write_old_account};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::{
    collections::BTreeSet,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};
use tokio::sync::{Notify, mpsc};

use super::FOLDBOOK;

const NO_FILES: [PathBuf; 0] = [];

fn command(folder: &Path, line: &str) -> Command {
    let mut command = foldbook_command(FOLDBOOK);
    command.args(line.split(' ')).arg("--data-dir").arg(folder);
    command
}

#[track_caller]
fn succeeds(folder: &Path, line: &str) -> String {
    let output = command(folder, line).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

async fn open_with_holder(api: &Api, id: &str) -> Answer {
    let holder = json!({"name": "Ada", "email": format!("{id}@example.com")});
    api.post(&format!("/accounts/{id}/open"), json!({"currency": "USD", "holder": holder})).await
}

/// Serves `router` on loopback, and gives its URL.
async fn serve(router: Router) -> String {
    let (listener, address) = local::listen(([127, 0, 0, 1], 0).into()).await.unwrap();
    tokio::spawn(axum::serve(listener, router).into_future());
    format!("http://{address}")
}

/// The folder and all that is in it.
fn tree(path: &Path) -> Vec<PathBuf> {
    let below = fs::read_dir(path).into_iter().flatten().flat_map(|entry| tree(&entry.unwrap().path()));
    below.chain([path.to_owned()]).collect()
}

fn files_with(folder: &Path, text: &str) -> Vec<PathBuf> {
    let has_text = |path: &PathBuf| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).contains(text);
    tree(folder).into_iter().filter(has_text).collect()
}

fn open_to_others(folder: &Path) -> Vec<PathBuf> {
    tree(folder).into_iter().filter(|path| fs::metadata(path).unwrap().permissions().mode() & 0o077 != 0).collect()
}

fn database(folder: &Path) -> Storage {
    Storage::new(folder.join("dynamodb.sqlite").to_str().unwrap()).unwrap()
}

#[tokio::test]
async fn a_console_outlives_dev_and_dev_outlives_a_console() {
    let folder = tempfile::tempdir().unwrap();
    let first = Server::dev(FOLDBOOK, folder.path(), &[]);
    first.api.open_account("a", 5).await;
    let console = Server::start(&mut command(folder.path(), "console --port 0"));
    let page = console.console();
    let streams = async || page.get("/status").await.ok()["streams"].clone();
    assert_eq!(streams().await, 1);

    drop(first);
    assert_eq!(streams().await, 1);
    // The console holds the folder now.
    let second = Server::dev(FOLDBOOK, folder.path(), &[]);
    second.api.open_account("b", 5).await;
    assert_eq!(streams().await, 2);

    drop(console);
    second.api.deposit("b", 1).await.ok();
    assert_eq!(second.api.account("b").await, (3, 6));
    succeeds(folder.path(), "verify");
}

#[tokio::test]
async fn a_console_answers_only_to_the_secret_in_its_address() {
    let folder = tempfile::tempdir().unwrap();
    let start_dev = || Server::dev(FOLDBOOK, folder.path(), &["--no-relay"]);
    let start_console = || Server::start(&mut command(folder.path(), "console --port 0"));
    let dev = start_dev();
    open_with_holder(&dev.api, "a").await.ok();
    let consoles = [start_console(), start_console()];

    for (server, other) in [(&dev, &consoles[0]), (&consoles[0], &dev), (&consoles[1], &consoles[0])] {
        for wrong in ["1", "", other.console_secret()] {
            let stranger = server.api.with("X-Foldbook-Console", wrong);
            stranger.get("/console/api/read/accounts/a").await.problem(403);
            stranger.get("/console/api/inbox?status=parked").await.problem(403);
            stranger.post("/console/api/parked/retry?stream=account-a", json!({})).await.problem(403);
        }
        assert_eq!(
            server.console().with("X-Foldbook-Show-Personal", "1").get("/read/accounts/a").await.ok()["state"]["holder"]
                ["name"],
            "Ada"
        );
        // A browser would send a cookie to every other port too.
        let page = server.api.get(&format!("/console?secret={}", server.console_secret())).await;
        assert_eq!((page.status, page.header("set-cookie")), (200, ""));
    }

    let kept = dev.console_secret().to_owned();
    drop(dev);
    assert_eq!(start_dev().console_secret(), kept);
    fs::write(folder.path().join("console.secret"), "").unwrap();
    assert!(!["", &kept].contains(&start_dev().console_secret()));
}

#[tokio::test]
async fn the_holder_answers_only_those_who_can_read_its_folder() {
    let folder = tempfile::tempdir().unwrap();
    let read = |name: &str| fs::read_to_string(folder.path().join(name)).unwrap_or_default();
    let scan_with = async |header: &str, secret: &str| {
        let holder = Api::new(format!("http://127.0.0.1:{}", read("emulator.port"))).with(header, secret);
        holder.with("X-Amz-Target", "DynamoDB_20120810.Scan").post("/", json!({"TableName": "foldbook-events"})).await
    };
    let first = Server::dev(FOLDBOOK, folder.path(), &["--no-relay"]);
    first.api.open_account("a", 0).await;
    let earlier = read("emulator.secret");
    drop(first);

    let _second = Server::dev(FOLDBOOK, folder.path(), &["--no-relay"]);
    scan_with("X-Other", "").await.problem(403);
    for wrong in ["", "1", &earlier] {
        assert_eq!(scan_with("X-Foldbook-Holder", wrong).await.problem(403)["code"], "wrong-secret");
    }
    assert_eq!(scan_with("X-Foldbook-Holder", &read("emulator.secret")).await.ok()["Count"], 1);
    assert!(succeeds(folder.path(), "events").contains("AccountOpened"));
}

/// Each of these is a state that lies between two of the commits which make a table.
#[tokio::test]
async fn a_first_start_that_was_killed_is_finished_by_the_next() {
    for never_made in [
        r#"DROP TABLE "foldbook-keys""#,
        r#"DROP TABLE "foldbook-state::gsi::due""#,
        r#"DROP TABLE "foldbook-views"; DROP TABLE "foldbook-views::gsi::listed""#,
        "UPDATE _tables SET stream_enabled = 0, stream_view_type = NULL, stream_label = NULL",
    ] {
        let folder = tempfile::tempdir().unwrap();
        let config = || Emulator::on_disk(folder.path()).unwrap().sdk_config();
        local::create_missing_tables(&config(), local::TABLE_PREFIX).await.unwrap();
        database(folder.path()).conn().execute_batch(never_made).unwrap();

        let server = Server::dev(FOLDBOOK, folder.path(), &["--no-relay"]);
        open_with_holder(&server.api, "a").await.ok();
        drop(server);
        succeeds(folder.path(), "status");
        succeeds(folder.path(), "reconcile");
        let mut stream = ShardReader::open(&config(), "foldbook-events").await.unwrap();
        assert_eq!(stream.read(10).await.unwrap().len(), 1, "{never_made}");
    }
}

#[tokio::test]
async fn an_export_or_a_digest_that_is_cut_short_leaves_no_file() {
    let (folder, tables) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    // Both commands have made their file when they first scan, and that call gets no answer.
    let scanning = Arc::new(Notify::new());
    let notify = scanning.clone();
    let stall = axum::middleware::from_fn(move |request: Request, next: Next| {
        let notify = notify.clone();
        async move {
            if request.headers()["x-amz-target"].as_bytes().ends_with(b".Scan") {
                notify.notify_one();
                std::future::pending::<()>().await;
            }
            next.run(request).await
        }
    });
    let endpoint = serve(Emulator::in_memory(tables.path()).unwrap().router().layer(stall)).await;
    for line in ["export out.jsonl --with-keys", "verify --write-digest out.jsonl"] {
        for signal in ["-TERM", "-KILL"] {
            let output = tempfile::tempdir().unwrap();
            let mut command = command(folder.path(), &format!("{line} --dynamodb-endpoint {endpoint}"));
            let mut child = command.current_dir(output.path()).spawn().unwrap();
            scanning.notified().await;
            let kill = Command::new("sh").arg("-c").arg(format!("kill {signal} {}", child.id())).status();
            assert!(kill.unwrap().success() && !child.wait().unwrap().success());
            assert_eq!(tree(output.path()), [output.path()], "{line} {signal}");
        }
    }
}

/// The subject's data key as the keys table holds it.
fn wrapped_key(folder: &Path, subject: &str) -> String {
    let export = succeeds(folder, "export --with-keys");
    let line = export.lines().find(|line| line.contains(&format!("\"subject#{subject}\""))).unwrap();
    line.split_once(r#"\"key\":\""#).unwrap().1.split('\\').next().unwrap().to_owned()
}

#[tokio::test]
async fn erased_bytes_leave_the_files_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, server) = (folder.path(), Server::dev(FOLDBOOK, folder.path(), &["--no-relay"]));
    let assert_erased = |secret: &str, erase: &dyn Fn()| {
        assert!(!files_with(folder, secret).is_empty());
        erase();
        assert_eq!(files_with(folder, secret), NO_FILES);
    };
    for id in ["a", "b", "kept"] {
        open_with_holder(&server.api, id).await.ok();
    }
    assert_erased(&wrapped_key(folder, "account-a"), &|| drop(succeeds(folder, "forget account-a")));

    let key = wrapped_key(folder, "account-b");
    server.api.post("/subjects/account-b/forget", json!({})).await.ok();
    assert!(files_with(folder, &key).is_empty());

    // The long one is stored in parts.
    for repeats in [1, 10_000] {
        let message = server.api.send("POST", "/dev/inbox", "Ada Lovelace ".repeat(repeats)).await.unwrap().ok();
        let dismiss =
            format!("inbox dismiss unreadable {} --erase --by me --reason x", message["id"].as_str().unwrap());
        assert_erased("Lovelace", &|| drop(succeeds(folder, &dismiss)));
    }
    assert_eq!(server.api.get("/accounts/kept").await.ok()["state"]["holder"]["name"], "Ada");
}

#[tokio::test]
async fn a_long_message_costs_no_rewrite_when_handled_and_one_when_erased() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let server = Server::dev(FOLDBOOK, folder, &["--no-relay"]);
    server.api.open_account("a", 0).await;
    // SQLite counts each VACUUM as a change of the schema.
    let database = database(folder);
    let rewrites = || database.conn().pragma_query_value(None, "schema_version", |row| row.get::<_, u32>(0)).unwrap();
    let at_first = rewrites();
    let pay = async |account: &str, text: &str| {
        let mut payment = json!({"specversion": "1.0", "type": "payment.received.v1", "source": "psp", "id": account});
        payment["data"] = json!({"account": account, "amount": 9, "currency": "USD"});
        payment["note"] = text.repeat(900_000 / text.len()).into();
        server.api.post("/dev/inbox", payment).await.ok()["status"].clone()
    };

    for _ in 0..2 {
        assert_eq!(pay("a", "Charles Babbage ").await, "handled");
    }
    assert_eq!(rewrites() - at_first, 0);

    assert_eq!(pay("unknown", "Ada Lovelace ").await, "pending");
    let erase = || succeeds(folder, "inbox dismiss psp unknown --erase --by me --reason x");
    erase();
    assert_eq!(rewrites() - at_first, 1);
    assert_eq!(files_with(folder, "Lovelace"), NO_FILES);
    erase();
    assert_eq!(rewrites() - at_first, 2);
    // A repeat's parts are stored before it is known for one.
    assert_eq!(pay("unknown", "Ada Lovelace ").await, "dismissed");
    assert_eq!(rewrites() - at_first, 3);
    assert_eq!(files_with(folder, "Lovelace"), NO_FILES);
}

#[tokio::test]
async fn a_database_that_was_never_scrubbed_is_scrubbed_when_opened() {
    let folder = tempfile::tempdir().unwrap();
    let erase = "CREATE TABLE old (body); INSERT INTO old VALUES (printf('%.9000c', 'x') || 'Lovelace');
                 CREATE TABLE filler AS SELECT zeroblob(2000000); DROP TABLE filler; DROP TABLE old";
    write_old_account(folder.path(), "a", 0).await;
    database(folder.path()).conn().execute_batch(&format!("{erase}; PRAGMA user_version = 0")).unwrap();
    assert!(!files_with(folder.path(), "Lovelace").is_empty());
    succeeds(folder.path(), "status");
    assert!(files_with(folder.path(), "Lovelace").is_empty());
}

#[tokio::test]
async fn only_its_owner_can_read_a_data_folder() {
    let outer = tempfile::tempdir().unwrap();
    let folder = &outer.path().join("data");
    let server = Server::dev(FOLDBOOK, folder, &["--no-relay"]);
    server.api.open_account("new", 5).await;
    assert_eq!(open_to_others(folder), NO_FILES);
    drop(server);
    write_old_account(folder, "old", 3).await;
    succeeds(folder, "reconcile");
    succeeds(folder, "archive --older-than-days 1");
    assert!(open_to_others(folder).is_empty());

    let open_up =
        || tree(folder).iter().for_each(|path| fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap());
    open_up();
    succeeds(folder, "status");
    assert!(open_to_others(folder).is_empty());

    // A folder that also holds other things is not Foldbook's to close.
    fs::write(folder.join("notes.txt"), "").unwrap();
    open_up();
    succeeds(folder, "status");
    assert_eq!(open_to_others(folder), [folder.join("notes.txt"), folder.clone()]);
}

#[tokio::test]
async fn an_id_of_many_capitals_is_archived() {
    let folder = tempfile::tempdir().unwrap();
    write_old_account(folder.path(), &"A".repeat(83), 3).await;
    assert!(succeeds(folder.path(), "archive --older-than-days 1").starts_with("3 commits archived"));
    assert!(succeeds(folder.path(), "verify").contains("commits 4"));
}

#[tokio::test]
async fn no_key_is_made_under_the_wrong_master_key() {
    let outer = tempfile::tempdir().unwrap();
    let [source, copy, export] = ["source", "copy", "all.jsonl"].map(|name| outer.path().join(name));
    open_with_holder(&Server::dev(FOLDBOOK, &source, &["--no-relay"]).api, "a").await.ok();
    succeeds(&source, &format!("export --with-keys {}", export.display()));

    succeeds(&copy, &format!("import {} --allow-missing-keys --pending-work resume", export.display()));
    let server = Server::dev(FOLDBOOK, &copy, &["--no-relay"]);
    let refusal = open_with_holder(&server.api, "b").await.problem(500);
    assert!(refusal["detail"].as_str().unwrap().contains("WrongMasterKey"), "{refusal}");

    fs::copy(source.join("master.key"), copy.join("master.key")).unwrap();
    open_with_holder(&server.api, "b").await.ok();
    drop(server);
    let server = Server::dev(FOLDBOOK, &copy, &["--no-relay"]);
    for id in ["a", "b"] {
        assert_eq!(server.api.get(&format!("/accounts/{id}")).await.ok()["state"]["holder"]["name"], "Ada");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_master_key_is_checked_with_few_scans_however_many_holders_are_adopted() {
    const HOLDERS: usize = 400;
    let outer = tempfile::tempdir().unwrap();
    let file = outer.path().join("holders.jsonl");
    let opening = |number: usize| {
        let holder = json!({"name": "Ada", "email": format!("{number}@example.com")});
        let data = json!({"owner": "x", "currency": "USD", "overdraft_limit": 0, "holder": holder});
        let stream = format!("account-{number}");
        json!({"stream": stream, "type": "AccountOpened", "time": "1995-03-01T10:00:00Z", "data": data}).to_string()
    };
    fs::write(&file, Vec::from_iter((0..HOLDERS).map(opening)).join("\n")).unwrap();
    let aws = ServedAws::start(None).await;

    let line = format!("adopt {} --dynamodb-endpoint {}", file.display(), aws.url);
    let adopted = command(&outer.path().join("data"), &line).output().unwrap();
    let scans = aws.faults.take_calls().iter().filter(|call| call.is("Scan", "keys")).count();
    assert!((1..=HOLDERS).contains(&scans), "{scans} Scans");
    assert!(adopted.status.success(), "{adopted:?}");
}

#[tokio::test]
async fn a_master_key_that_is_replaced_under_a_running_server_wraps_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::dev(FOLDBOOK, folder.path(), &["--no-relay"]);
    open_with_holder(&server.api, "a").await.ok();
    let file = folder.path().join("master.key");
    let right = fs::read(&file).unwrap();
    fs::write(&file, [7; 32]).unwrap();
    open_with_holder(&server.api, "b").await.ok();
    drop(server);
    fs::write(&file, right).unwrap();
    let server = Server::dev(FOLDBOOK, folder.path(), &["--no-relay"]);
    assert_eq!(server.api.get("/accounts/b").await.ok()["state"]["holder"]["name"], "Ada");
}

#[tokio::test]
async fn no_command_prints_what_a_terminal_would_obey() {
    const HOSTILE: &str = "x\u{9b}2J\u{202e}y";
    let folder = tempfile::tempdir().unwrap();
    write_old_account(folder.path(), "a", 0).await;
    let forgotten: Value =
        serde_json::from_str(&succeeds(folder.path(), &format!("forget account-a --json --by {HOSTILE}"))).unwrap();
    assert_eq!(forgotten["forgotten"]["by"], format!("system:cli:{HOSTILE}"));
    for line in ["forget account-a --json", "forget account-a", "@", "status --@", "forget @", "inbox list --status @"]
    {
        let output = command(folder.path(), &line.replace('@', HOSTILE)).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(said.contains("202e") && !said.contains(['\u{9b}', '\u{202e}']), "{line}: {said:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_profile_from_aws_login_signs_requests() {
    const SESSION: &str = "arn:aws:iam::000000000000:user/local";
    let home = tempfile::tempdir().unwrap();
    let token = json!({
        "accessToken": {
            "accessKeyId": "from-login", "secretAccessKey": "local", "sessionToken": "local",
            "accountId": "000000000000", "expiresAt": "2999-01-01T00:00:00Z",
        },
        "tokenType": "aws_sigv4", "refreshToken": "local", "clientId": "local", "dpopKey": "local",
    });
    fs::write(home.path().join(hex::encode(Sha256::digest(SESSION)) + ".json"), token.to_string()).unwrap();
    fs::write(home.path().join("config"), format!("[default]\nlogin_session = {SESSION}\n")).unwrap();
    let (sender, mut signatures) = mpsc::unbounded_channel();
    let record = async move |headers: HeaderMap| {
        sender.send(headers["authorization"].to_str().unwrap().to_owned()).unwrap();
        axum::http::StatusCode::BAD_REQUEST
    };

    let mut command = foldbook_command(FOLDBOOK);
    command.args(["status", "--stack", "bank"]).env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY");
    command.env("AWS_ENDPOINT_URL", serve(Router::new().fallback(record)).await);
    command.env("HOME", home.path()).env("AWS_CONFIG_FILE", home.path().join("config"));
    let output = command.env("AWS_LOGIN_CACHE_DIRECTORY", home.path()).output().unwrap();
    let is_signed = signatures.try_recv().is_ok_and(|signature| signature.contains("Credential=from-login/"));
    assert!(is_signed, "{}", String::from_utf8_lossy(&output.stderr));
}

/// The features that `dependency` has when `package` is built alone.
fn features(package: &str, dependency: &str) -> BTreeSet<String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args("tree --frozen --edges normal,no-proc-macro --depth 0 --format {f} --package".split(' '));
    let output = cargo.args([package, "--invert", dependency]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().split(',').map(str::to_owned).collect()
}

#[test]
fn an_app_has_the_same_axum_in_the_functions_as_in_the_command_line() {
    let (function, command_line) = (features("foldbook-command", "axum"), features("foldbook-bin", "axum"));
    let difference: Vec<_> = function.symmetric_difference(&command_line).collect();
    // These run a server, its WebSocket and its log. A function has no socket to serve.
    assert_eq!(difference, ["default", "http1", "tokio", "tower-log", "tracing", "ws"]);
    assert!(function.contains("json"));
}
