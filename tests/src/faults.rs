//! An SDK `HttpClient` that records each call and fails the ones it is told to.

use aws_smithy_runtime_api::client::{
    http::{HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector},
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
    runtime_components::RuntimeComponents,
};
use aws_smithy_types::body::SdkBody;
use foldbook_cli::local::Emulator;
use serde_json::Value;
use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

/// One call to AWS.
#[derive(Clone, Debug)]
pub struct Call {
    /// `PutItem`, `PublishBatch`, `Decrypt`, or for S3 `S3 PUT` and the like.
    pub operation: String,
    /// `events`, `state`, `views` or `keys`, if the call names one table; otherwise empty.
    pub table: String,
    /// The request's body.
    pub body: String,
}

impl Call {
    /// Whether this is `operation` on that table.
    pub fn is(&self, operation: &str, table: &str) -> bool {
        self.operation == operation && self.table == table
    }

    /// Whether this only reads.
    pub fn is_read(&self) -> bool {
        ["Get", "Query", "Scan", "Describe", "Decrypt", "S3 GET"].iter().any(|word| self.operation.contains(word))
    }

    /// The body of a DynamoDB or KMS call; null for any other.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    pub(crate) fn of(request: &HttpRequest) -> Self {
        let body = String::from_utf8_lossy(request.body().bytes().unwrap_or_default()).into_owned();
        let operation = match request.headers().get("x-amz-target").and_then(|target| target.split_once('.')) {
            Some((_, operation)) => operation.to_owned(),
            None if request.method() == "POST" && body.contains("Action=PublishBatch") => "PublishBatch".to_owned(),
            None if body.contains("Action=DescribeStacks") => "DescribeStacks".to_owned(),
            None if request.uri().contains("/@connections/") => "PostToConnection".to_owned(),
            None => format!("S3 {}", request.method()),
        };
        let mut call = Self { operation, table: String::new(), body };
        if let Some(name) = call.json()["TableName"].as_str() {
            call.table = name.rsplit('-').next().unwrap_or(name).to_owned();
        }
        call
    }
}

/// What goes wrong with a call.
#[derive(Clone, Debug)]
pub enum Fault {
    /// The call takes effect, and its reply never arrives.
    LostReply,
    /// The call fails before it takes effect.
    Unreachable,
    /// The call times out at once, and takes effect after this long.
    Late(Duration),
    /// The call never takes effect and never returns.
    Hang,
    /// The call succeeds after this long.
    Slow(Duration),
    /// The call takes no effect, and gets this status and body.
    Reply(u16, String),
    /// A `PublishBatch` answers 200 and sends every entry but the first, which it lists as failed.
    FailFirstEntry,
}

impl Fault {
    /// A DynamoDB error such as `TransactionConflictException`.
    pub fn dynamodb(code: &str) -> Self {
        let body = format!(r#"{{"__type":"com.amazonaws.dynamodb.v20120810#{code}","message":"injected"}}"#);
        Self::Reply(if code == "InternalServerError" { 500 } else { 400 }, body)
    }

    /// A transaction is cancelled, since another has one of its items.
    pub fn transaction_conflict() -> Self {
        let body = serde_json::json!({
            "__type": "com.amazonaws.dynamodb.v20120810#TransactionCanceledException",
            "Message": "Transaction cancelled",
            "CancellationReasons": [{"Code": "None"}, {"Code": "TransactionConflict"}],
        });
        Self::Reply(400, body.to_string())
    }
}

/// Counts calls that their callers still wait for. Clones share the count.
#[derive(Clone, Default)]
pub(crate) struct InFlight(Arc<AtomicUsize>);

/// One such call, until this is dropped.
pub(crate) struct Flight(InFlight);

impl InFlight {
    pub fn enter(&self) -> Flight {
        self.0.fetch_add(1, Relaxed);
        Flight(self.clone())
    }

    pub fn count(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}

type Rule = Box<dyn FnMut(&Call) -> Option<Fault> + Send>;

#[derive(Default)]
struct Plan {
    rules: Vec<Rule>,
    calls: Vec<Call>,
    injected: usize,
    sns_down: bool,
    items_read: BTreeMap<String, u64>,
    most_in_flight: usize,
}

/// The line between a store and the emulator. Clones share their rules and their record.
#[derive(Clone)]
pub struct Faults {
    emulator: Emulator,
    plan: Arc<Mutex<Plan>>,
    in_flight: InFlight,
}

impl Faults {
    /// A line to `emulator` with nothing wrong yet.
    pub fn new(emulator: Emulator) -> Self {
        Self { emulator, plan: Arc::default(), in_flight: InFlight::default() }
    }

    /// Asks `rule` about every call. The first rule to name a fault wins.
    pub fn rule(&self, rule: impl FnMut(&Call) -> Option<Fault> + Send + 'static) {
        self.plan().rules.push(Box::new(rule));
    }

    /// Fails the next call that `matches`.
    pub fn once(&self, fault: Fault, matches: impl Fn(&Call) -> bool + Send + 'static) {
        let mut fault = Some(fault);
        self.rule(move |call| fault.take_if(|_| matches(call)));
    }

    /// Fails every call that `matches`, until [`Faults::heal`].
    pub fn always(&self, fault: Fault, matches: impl Fn(&Call) -> bool + Send + 'static) {
        self.rule(move |call| matches(call).then(|| fault.clone()));
    }

    /// Takes SNS down, or brings it back.
    pub fn sns_down(&self, down: bool) {
        self.plan().sns_down = down;
    }

    /// Ends all faults.
    pub fn heal(&self) {
        let mut plan = self.plan();
        plan.rules.clear();
        plan.sns_down = false;
    }

    /// How many faults have struck. A test checks this, or it may pass without its fault.
    pub fn injected(&self) -> usize {
        self.plan().injected
    }

    /// The calls since the last time this was asked, failed ones included.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.plan().calls)
    }

    /// How many items the Queries and Scans of a table have given since this was last asked.
    pub fn take_items_read(&self, table: &str) -> u64 {
        self.plan().items_read.remove(table).unwrap_or(0)
    }

    /// The most calls that were in flight at once since this was last asked.
    pub fn take_most_in_flight(&self) -> usize {
        std::mem::take(&mut self.plan().most_in_flight)
    }

    fn plan(&self) -> MutexGuard<'_, Plan> {
        self.plan.lock().unwrap()
    }

    fn note(&self, call: Call) -> Option<Fault> {
        let mut plan = self.plan();
        let outage = (plan.sns_down && call.operation == "PublishBatch").then_some(Fault::Unreachable);
        let fault = outage.or_else(|| plan.rules.iter_mut().find_map(|rule| rule(&call)));
        plan.injected += usize::from(fault.is_some());
        plan.calls.push(call);
        plan.most_in_flight = plan.most_in_flight.max(self.in_flight.count());
        fault
    }

    async fn send(self, request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        let (_in_flight, call) = (self.in_flight.enter(), Call::of(&request));
        let listed = ["Query", "Scan"].contains(&call.operation.as_str()).then(|| call.table.clone());
        match self.note(call) {
            None if let Some(table) = listed => {
                #[derive(Default, serde::Deserialize)]
                struct Page {
                    #[serde(rename = "Count")]
                    count: u64,
                }
                let reply = self.emulator.call(request).await?;
                let page: Page = serde_json::from_slice(reply.body().bytes().unwrap_or_default()).unwrap_or_default();
                *self.plan().items_read.entry(table).or_default() += page.count;
                Ok(reply)
            }
            Some(Fault::Slow(delay)) => {
                tokio::time::sleep(delay).await;
                self.emulator.call(request).await
            }
            None => self.emulator.call(request).await,
            Some(Fault::LostReply) => {
                self.emulator.call(request).await?;
                Err(ConnectorError::timeout("injected: the reply was lost".into()))
            }
            Some(Fault::Late(delay)) => {
                tokio::spawn(async move {
                    tokio::time::sleep(delay).await;
                    self.emulator.call(request).await
                });
                Err(ConnectorError::timeout("injected: the call is still on its way".into()))
            }
            Some(Fault::Unreachable) => Err(ConnectorError::io("injected: unreachable".into())),
            Some(Fault::Hang) => std::future::pending().await,
            Some(Fault::Reply(status, body)) => Ok(response(status, body)),
            Some(Fault::FailFirstEntry) => self.fail_first_entry(request).await,
        }
    }

    async fn fail_first_entry(&self, mut request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        const MEMBER: &str = "PublishBatchRequestEntries.member.";
        let (mut failed, mut sent) = (String::new(), String::new());
        let mut rest = Vec::new();
        for (name, value) in form_urlencoded::parse(request.body().bytes().unwrap()).into_owned() {
            match name.strip_prefix(MEMBER).and_then(|tail| tail.split_once('.')) {
                None => rest.push((name, value)),
                Some(("1", "Id")) => failed = value,
                Some(("1", _)) => {}
                Some((number, field)) => {
                    if field == "Id" {
                        sent += &format!("<member><Id>{value}</Id><MessageId>{value}</MessageId></member>");
                    }
                    rest.push((format!("{MEMBER}{}.{field}", number.parse::<u8>().unwrap() - 1), value));
                }
            }
        }
        if !sent.is_empty() {
            *request.body_mut() = form_urlencoded::Serializer::new(String::new()).extend_pairs(rest).finish().into();
            assert!(self.emulator.call(request).await?.status().is_success());
        }
        let body = format!(
            "<PublishBatchResponse><PublishBatchResult><Successful>{sent}</Successful><Failed><member><Id>{failed}</Id>\
             <Code>InternalError</Code><Message>injected</Message><SenderFault>false</SenderFault></member></Failed>\
             </PublishBatchResult></PublishBatchResponse>"
        );
        Ok(response(200, body))
    }
}

fn response(status: u16, body: String) -> HttpResponse {
    HttpResponse::new(status.try_into().unwrap(), SdkBody::from(body))
}

impl HttpConnector for Faults {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        HttpConnectorFuture::new(self.clone().send(request))
    }
}

impl HttpClient for Faults {
    fn http_connector(&self, _: &HttpConnectorSettings, _: &RuntimeComponents) -> SharedHttpConnector {
        SharedHttpConnector::new(self.clone())
    }
}

impl fmt::Debug for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Faults")
    }
}
