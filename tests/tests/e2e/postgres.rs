//! The example of a read model in PostgreSQL, on Debian's server.

use foldbook_tests::{Stack, eventually};
use postgres_read_model::{SCHEMA, copy_page};
use serde_json::json;
use std::{
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};
use tokio_postgres::{Client, NoTls};

/// A server with no port. It is reached through a socket in its own folder.
pub struct Server {
    process: Child,
    folder: tempfile::TempDir,
}

const NOBODY: u32 = 65534;

fn installed(name: &str) -> PathBuf {
    let missing = "PostgreSQL is not installed: run scripts/test rust, or apt-get install postgresql";
    let versions = std::fs::read_dir("/usr/lib/postgresql").expect(missing).map(|entry| entry.unwrap().path());
    versions.map(|version| version.join("bin").join(name)).find(|path| path.exists()).expect(missing)
}

/// PostgreSQL does not run as root.
fn program(name: &str, folder: &Path) -> Command {
    let (mut command, owner) = (Command::new(installed(name)), folder.metadata().unwrap());
    command.uid(owner.uid()).gid(owner.gid()).current_dir(folder).stdout(Stdio::null()).args(["-D", "data"]);
    command
}

impl Server {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        if folder.path().metadata().unwrap().uid() == 0 {
            std::os::unix::fs::chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let settings = ["--username=test", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"];
        assert!(program("initdb", folder.path()).args(settings).status().unwrap().success());
        let mut server = program("postgres", folder.path());
        server.args(["-c", "listen_addresses=", "-F", "-k"]).arg(folder.path()).stderr(Stdio::null());
        Self { process: server.spawn().unwrap(), folder }
    }

    /// What one of PostgreSQL's clients, such as `psql`, prints. It sees none of the machine's settings.
    #[track_caller]
    pub fn output_of(&self, client: &str, arguments: &[&str]) -> Vec<u8> {
        let mut command = Command::new(installed(client));
        command.env_clear().env("PGHOST", self.folder.path()).env("HOME", self.folder.path());
        command.envs([("PGUSER", "test"), ("PGDATABASE", "postgres"), ("PGCLIENTENCODING", "UTF8")]);
        let output = command.args(arguments).output().unwrap();
        assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    pub async fn connect(&self) -> Client {
        let (address, mut client) = (format!("host={} user=test dbname=postgres", self.folder.path().display()), None);
        eventually("PostgreSQL answers", async || {
            let Ok((connected, connection)) = tokio_postgres::connect(&address, NoTls).await else { return false };
            tokio::spawn(connection);
            client = Some(connected);
            true
        })
        .await;
        client.unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = program("pg_ctl", self.folder.path()).args(["stop", "--mode=immediate"]).status();
        let _ = self.process.wait();
    }
}

#[tokio::test]
async fn each_event_counts_once_through_a_failure_and_beside_a_second_copy() {
    let (stack, server) = (Stack::ledger().await, Server::start());
    let (mut first, mut second) = (server.connect().await, server.connect().await);
    first.batch_execute(SCHEMA).await.unwrap();
    for account in ["a", "b"] {
        stack.api.open_account(account, 100).await;
        for amount in 1..=10 {
            stack.api.withdraw(account, amount).await.ok();
        }
    }
    stack
        .api
        .post("/accounts/a/deposit", json!({"amount": 7, "reference": "Rent'); DROP TABLE movements; --"}))
        .await
        .ok();
    stack.relay().await;

    // The page fails after some of its rows have been inserted.
    first.batch_execute("ALTER TABLE movements ADD CONSTRAINT injected CHECK (amount <> -3)").await.unwrap();
    copy_page(&stack.store, 0, &mut first, 1000).await.unwrap_err();
    first.batch_execute("ALTER TABLE movements DROP CONSTRAINT injected").await.unwrap();

    let catch_up = async |database: &mut Client| while copy_page(&stack.store, 0, database, 3).await.unwrap() > 0 {};
    tokio::join!(catch_up(&mut first), catch_up(&mut second));

    let sums = "SELECT account, sum(amount)::bigint, count(*) FROM movements GROUP BY account ORDER BY account";
    let sums = first.query(sums, &[]).await.unwrap();
    let sums: Vec<(String, i64, i64)> = sums.iter().map(|row| (row.get(0), row.get(1), row.get(2))).collect();
    assert_eq!(sums, [("a".into(), 52, 12), ("b".into(), 45, 11)]);
    let search = "SELECT amount FROM movements WHERE reference ILIKE '%rent%' AND time = '2026-03-10T12:00:00Z'";
    assert_eq!(first.query_one(search, &[]).await.unwrap().get::<_, i64>(0), 7);
}
