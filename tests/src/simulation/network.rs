//! The line between one simulated process and AWS, where most trouble strikes.

use super::{
    Trouble, halves,
    pots::SECRET,
    world::{Story, World},
};
use crate::{Fault, Faults, faults::InFlight};
use aws_smithy_runtime_api::client::{
    http::{HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector},
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
    runtime_components::RuntimeComponents,
};
use aws_smithy_types::body::SdkBody;
use serde_json::{Value, json};
use std::{
    fmt,
    hash::Hash,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::time::{Instant, sleep};

type Reply = Result<HttpResponse, ConnectorError>;

/// What a call has done to its process.
pub enum Blow {
    Death,
    Stall(Duration),
}

#[derive(Clone)]
pub struct Line {
    world: Arc<World>,
    process: Arc<str>,
    pub blow: Arc<Mutex<Option<Blow>>>,
    /// The process's bound on calls in flight. It is low in most, so that it is reached.
    pub most_in_flight: usize,
    in_flight: InFlight,
    /// The service that cannot be reached, and until when.
    outage: Arc<Mutex<Option<(Service, Instant)>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Service {
    DynamoDb,
    Sns,
    Other,
}

struct Call {
    service: Service,
    operation: String,
    request: HttpRequest,
}

impl Call {
    fn of(request: HttpRequest) -> Self {
        let (service, operation) = match request.headers().get("x-amz-target").and_then(|name| name.split_once('.')) {
            Some((service, operation)) if service.starts_with("DynamoDB") => (Service::DynamoDb, operation.into()),
            Some((_, operation)) => (Service::Other, operation.into()),
            None if request.method() == "POST" => (Service::Sns, "PublishBatch".into()),
            None => (Service::Other, format!("S3 {}", request.method())),
        };
        Self { service, operation, request }
    }

    fn text(&self) -> &str {
        str::from_utf8(self.request.body().bytes().unwrap_or_default()).unwrap_or_default()
    }

    fn json(&self) -> Value {
        let mut json: Value = serde_json::from_str(self.text()).unwrap();
        json.sort_all_objects();
        json
    }

    fn is_read(&self) -> bool {
        ["GetItem", "TransactGetItems", "Query", "Scan", "Decrypt", "S3 GET"].contains(&self.operation.as_str())
    }

    fn is_eventual(&self) -> bool {
        ["GetItem", "Query", "Scan"].contains(&self.operation.as_str())
            && !self.text().contains(r#""ConsistentRead":true"#)
    }

    /// Whether a transaction that has one of its items gets it refused.
    fn can_conflict(&self) -> bool {
        ["PutItem", "DeleteItem"].contains(&self.operation.as_str()) || self.operation.starts_with("Transact")
    }

    /// The same call as another operation.
    fn as_other(&self, operation: &str, body: &Value) -> Self {
        let mut request = self.request.try_clone().unwrap();
        request.headers_mut().insert("x-amz-target", format!("DynamoDB_20120810.{operation}"));
        *request.body_mut() = body.to_string().into();
        Self::of(request)
    }

    fn can_suffer(&self, trouble: Trouble) -> bool {
        let operation = self.operation.as_str();
        match trouble {
            Trouble::LateWrite => !self.is_read(),
            Trouble::Throttling | Trouble::ThrottlingBurst => self.service == Service::DynamoDb,
            Trouble::TransactionConflict => self.can_conflict(),
            Trouble::HalfVisible => operation == "TransactWriteItems",
            // Only a feed's entries are written in key order by many processes, and read by them as they come.
            Trouble::PassedBy => {
                operation == "Query" && self.text().contains(r#""feed#"#) && self.json()["ScanIndexForward"] != false
            }
            Trouble::UnprocessedItems => operation == "BatchWriteItem",
            Trouble::StaleRead => self.is_eventual(),
            Trouble::ShortPage => ["Query", "Scan"].contains(&operation),
            Trouble::FailedEntry => self.service == Service::Sns,
            _ => true,
        }
    }
}

const AT_A_CALL: [Trouble; 14] = {
    use Trouble::*;
    [
        Death,
        Stall,
        Outage,
        LostReply,
        LateWrite,
        Throttling,
        ThrottlingBurst,
        TransactionConflict,
        UnprocessedItems,
        StaleRead,
        ShortPage,
        HalfVisible,
        PassedBy,
        FailedEntry,
    ]
};

impl Line {
    pub fn new(world: Arc<World>, process: &str) -> Self {
        let (most_in_flight, (blow, in_flight, outage)) = ([2, 5, 128][world.index(3)], Default::default());
        Self { world, process: process.into(), blow, most_in_flight, in_flight, outage }
    }

    /// Decides the call's fate. It then goes its way whatever becomes of its caller.
    fn send(&self, call: Call) -> impl Future<Output = Reply> + use<> {
        let world = &self.world;
        let is_down = self.outage.lock().unwrap().is_some_and(|down| down.0 == call.service && Instant::now() < down.1);
        // A schedule takes a listing as its index has it. That lags by moments, and the rows here are minutes old.
        let is_spared = |trouble| {
            trouble == Trouble::StaleRead && world.story == Story::Processes && call.json()["IndexName"] == "listed"
        };
        let strikes = |trouble: &Trouble| call.can_suffer(*trouble) && !is_spared(*trouble) && world.strikes(*trouble);
        let in_flight = self.in_flight.enter();
        if self.in_flight.count() > self.most_in_flight {
            world.journal().floods.push(self.process.to_string());
        }
        let is_throttled = call.service == Service::DynamoDb && Instant::now() < *world.throttled_until.lock().unwrap();
        let lasting = is_down.then_some(Trouble::Outage).or(is_throttled.then_some(Trouble::Throttling));
        let trouble = lasting.or_else(|| AT_A_CALL.into_iter().find(strikes));
        let up_to = |most| Duration::from_millis(1 + world.below(most));
        let mut delay = up_to(if world.one_in(20) { 400 } else { 12 });
        match trouble {
            Some(Trouble::Death) => *self.blow.lock().unwrap() = Some(Blow::Death),
            Some(Trouble::Stall) => {
                let stall = up_to(if world.one_in(4) { 120_000 } else { 8_000 });
                // The request may still be in the frozen process.
                delay += if world.one_in(2) { stall } else { Duration::ZERO };
                self.blow.lock().unwrap().get_or_insert(Blow::Stall(stall));
            }
            Some(Trouble::Outage) if !is_down => {
                *self.outage.lock().unwrap() = Some((call.service, Instant::now() + up_to(10_000)));
            }
            Some(Trouble::ThrottlingBurst) => *world.throttled_until.lock().unwrap() = Instant::now() + up_to(30_000),
            Some(Trouble::LateWrite) => {
                delay += Duration::from_secs(3) + up_to(if world.one_in(3) { 60_000 } else { 6_000 });
            }
            _ => {}
        }
        let line = self.clone();
        let journey = tokio::spawn(async move {
            sleep(delay).await;
            let reply = line.arrive(call, trouble).await;
            line.world.pause(12).await;
            reply
        });
        async move {
            let _in_flight = in_flight;
            journey.await.unwrap()
        }
    }

    async fn arrive(&self, call: Call, trouble: Option<Trouble>) -> Reply {
        let (operation, is_leak) = (call.operation.clone(), call.text().contains(SECRET));
        let body = self.world.journal().trace.is_some().then(|| call.text().to_owned());
        let reply = self.suffer(call, trouble).await;
        let status = reply.as_ref().map_or(0, |reply| reply.status().as_u16());
        let (now, mut journal) = (self.world.now(), self.world.journal());
        journal.calls += 1;
        journal.leaks.extend(is_leak.then(|| operation.clone()));
        (now.millis(), &self.process, &operation, trouble, status).hash(&mut journal.digest);
        if let Some((trace, body)) = journal.trace.as_mut().zip(body) {
            trace.push(format!("{now} {} {operation} {trouble:?} {status} {body}", self.process));
        }
        reply
    }

    async fn suffer(&self, mut call: Call, trouble: Option<Trouble>) -> Reply {
        let world = &self.world;
        let broken = || Err(ConnectorError::io("injected: the connection broke".into()));
        match trouble {
            Some(Trouble::Outage) => broken(),
            Some(Trouble::Death) if world.one_in(2) => broken(),
            Some(Trouble::LostReply) => {
                self.serve(call).await?;
                if world.one_in(2) { broken() } else { reply(500, &json!({"__type": "InternalServerError"})) }
            }
            Some(trouble @ (Trouble::Throttling | Trouble::TransactionConflict)) => self.refuse(&call, trouble),
            Some(Trouble::UnprocessedItems) => {
                let mut request = call.json();
                let (table, items) = request["RequestItems"].as_object_mut().unwrap().iter_mut().next().unwrap();
                let done = world.index(items.as_array().unwrap().len());
                let left = json!({"UnprocessedItems": {table: items.as_array_mut().unwrap().split_off(done)}});
                if done > 0 {
                    *call.request.body_mut() = request.to_string().into();
                    self.serve(call).await?;
                }
                reply(200, &left)
            }
            Some(Trouble::ShortPage) => {
                let mut request = call.json();
                if let Some(start) = request.get("ExclusiveStartKey").filter(|_| world.one_in(3)) {
                    return reply(200, &json!({"Items": [], "Count": 0, "LastEvaluatedKey": start}));
                }
                request["Limit"] = request["Limit"].as_u64().unwrap_or(3).min(1 + world.below(3)).into();
                *call.request.body_mut() = request.to_string().into();
                self.serve(call).await
            }
            Some(Trouble::StaleRead) => {
                let earlier = world.earlier_replies.lock().unwrap().get(&question(&call)).cloned();
                let mut earlier: Value = earlier.map_or(json!({}), |body| serde_json::from_slice(&body).unwrap());
                // The earlier question may have reached further than this one, and no page ends past its range.
                let number = |value: &Value| value["N"].as_str().and_then(|digits| digits.parse::<u64>().ok());
                if number(&earlier["LastEvaluatedKey"]["d"])
                    > number(&call.json()["ExpressionAttributeValues"][":until"])
                {
                    earlier = json!({});
                }
                reply(200, &earlier)
            }
            Some(Trouble::HalfVisible) => self.serve_in_halves(call).await,
            Some(Trouble::PassedBy) => {
                let earlier = self.page(Call::of(call.request.try_clone().unwrap())).await?;
                world.pause(600).await;
                let (mut page, passed) = (self.page(call).await?, earlier["Items"].as_array().map_or(0, Vec::len));
                if let Some(items) = page["Items"].as_array_mut().filter(|items| items.len() > passed + 1) {
                    items.remove(passed);
                }
                reply(200, &page)
            }
            Some(Trouble::FailedEntry) => {
                let faults = Faults::new(world.emulator.clone());
                faults.once(Fault::FailFirstEntry, |_| true);
                faults.call(call.request).await
            }
            _ => self.serve(call).await,
        }
    }

    async fn page(&self, query: Call) -> Result<Value, ConnectorError> {
        Ok(serde_json::from_slice(self.serve(query).await?.body().bytes().unwrap()).unwrap())
    }

    fn refuse(&self, call: &Call, trouble: Trouble) -> Reply {
        let (code, reason) = match trouble {
            Trouble::Throttling => ("ThrottlingException", "ThrottlingError"),
            _ => ("TransactionConflictException", "TransactionConflict"),
        };
        if !call.operation.starts_with("Transact") {
            return reply(400, &json!({"__type": code}));
        }
        let mut reasons = vec![json!({"Code": "None"}); call.json()["TransactItems"].as_array().unwrap().len()];
        let unlucky = self.world.index(reasons.len());
        reasons[unlucky] = json!({"Code": reason});
        reply(400, &json!({"__type": "TransactionCanceledException", "CancellationReasons": reasons}))
    }

    async fn serve_in_halves(&self, call: Call) -> Reply {
        let (world, transaction) = (&self.world, call.json());
        let is_first_attempt = world.transactions().note_arrival(&transaction);
        let halves = halves::split(&transaction, |puts| world.index(puts));
        let Some(halves) = halves.filter(|_| is_first_attempt && world.transactions().can_lock(&transaction)) else {
            return self.serve(call).await;
        };
        world.transactions().lock(&transaction);
        let first = self.apply(call.as_other("TransactWriteItems", &halves.first)).await?;
        let is_stored = first.status().is_success();
        if is_stored {
            world.pause(halves::LANDS_WITHIN.as_millis() as u64).await;
            assert!(self.apply(call.as_other("PutItem", &halves.second)).await?.status().is_success());
        }
        world.transactions().finish(&transaction, is_stored);
        world.note_moment();
        Ok(first)
    }

    async fn serve(&self, call: Call) -> Reply {
        let world = &self.world;
        if call.operation == "TransactWriteItems" {
            let transaction = call.json();
            if !world.transactions().note_arrival(&transaction)
                && world.transactions().was_stored_in_halves(&transaction)
            {
                return reply(200, &json!({}));
            }
        }
        if !call.can_conflict() {
            return self.apply(call).await;
        }
        let request = call.json();
        if world.transactions().is_locked_against(&request) {
            return self.refuse(&call, Trouble::TransactionConflict);
        }
        world.transactions().note_passing(&request);
        let reply = self.apply(call).await;
        world.transactions().note_landing(&request);
        reply
    }

    async fn apply(&self, call: Call) -> Reply {
        let world = &self.world;
        if call.operation == "SendMessage" {
            let message = call.json();
            let body = message["MessageBody"].as_str().unwrap().to_owned();
            match message["QueueUrl"] == world.resources.work_queue_url {
                true => world.queue_work(body, Duration::from_secs(message["DelaySeconds"].as_u64().unwrap_or(0))),
                false => world.queues().jobs.push_back(body),
            }
            return reply(200, &json!({"MessageId": "queued"}));
        }
        let changes_events = !call.is_read() && call.text().contains(&world.resources.events_table);
        let question = call.is_eventual().then(|| question(&call));
        let reply = world.emulator.call(call.request).await?;
        if let Some((question, answer)) = question.zip(reply.body().bytes()) {
            world.earlier_replies.lock().unwrap().insert(question, answer.into());
        }
        if changes_events && reply.status().is_success() {
            world.read_stream().await;
        }
        Ok(reply)
    }
}

/// A read, less the parts that differ each time it is made.
fn question(call: &Call) -> String {
    let mut request = call.json();
    request["Limit"].take();
    request["ExpressionAttributeValues"][":until"].take();
    request.to_string()
}

fn reply(status: u16, body: &Value) -> Reply {
    Ok(response(status, body.to_string().into()))
}

fn response(status: u16, body: Vec<u8>) -> HttpResponse {
    HttpResponse::new(status.try_into().unwrap(), SdkBody::from(body))
}

impl HttpConnector for Line {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        HttpConnectorFuture::new(self.send(Call::of(request)))
    }
}

impl HttpClient for Line {
    fn http_connector(&self, _: &HttpConnectorSettings, _: &RuntimeComponents) -> SharedHttpConnector {
        SharedHttpConnector::new(self.clone())
    }
}

impl fmt::Debug for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.process)
    }
}
