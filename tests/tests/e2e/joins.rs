//! Rows that are put together when they are read: parts, lookups and shares.

use foldbook::{
    Request, Select, Store,
    audit::Health,
    operate::{BuildAdmin, GenerationAdmin, ParkedAdmin},
};
use foldbook_core::{erased::Domain, prelude::*};
use foldbook_tests::{Fault, Stack, column};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

/// Both aggregates record whatever they are told.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Stream<const IS_TEAM: bool> {
    owner: String,
}
type Team = Stream<true>;
type Player = Stream<false>;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
enum Fact {
    /// A team gets a rank and a rival.
    Ranked {
        rank: i64,
        rival: String,
    },
    Dissolved,
    /// A player scores for a team.
    Scored {
        team: String,
        points: i64,
    },
    Left {
        team: String,
    },
    Boasted {
        team: String,
        bytes: usize,
    },
}

impl<const IS_TEAM: bool> Aggregate for Stream<IS_TEAM> {
    const NAME: &str = if IS_TEAM { "team" } else { "player" };
    const COLLECTION: &str = if IS_TEAM { "teams" } else { "players" };
    type Command = Fact;
    type Internal = ();
    type Event = Fact;

    fn decide(&self, fact: Fact, _: &Context<Self>) -> Decision<Fact> {
        Ok(vec![fact])
    }

    fn evolve(&mut self, event: &Recorded<Fact>) {
        self.owner = format!("jwt:{}", event.stream.id());
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Score {
    player: String,
    points: i64,
}

fn scores(event: &Recorded<Fact>, _: &Player, parts: &mut Parts<Score>) {
    let player = event.stream.id().to_owned();
    match event.data.clone() {
        Fact::Scored { team, points } => {
            parts.update(team, move |old| *old = Score { player, points: old.points + points })
        }
        Fact::Left { team } => parts.remove(team),
        Fact::Boasted { team, bytes } => parts.put(team, Score { player: "x".repeat(bytes), points: 0 }),
        _ => {}
    }
}

/// Version 1 follows teams alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Squad<const VERSION: u32 = 2> {
    rank: i64,
    rival: String,
    scores: Vec<Score>,
    rivals_scores: Option<usize>,
    points_ever: Option<i64>,
}

impl<const CODE: u32> Projection for Squad<CODE> {
    type Source = Team;
    const NAME: &str = "squad";
    const VERSION: u32 = CODE;

    fn project(event: &Recorded<Fact>, _: &Team, rows: &mut Rows<Self>) {
        match event.data.clone() {
            Fact::Ranked { rank, rival } => rows.put("", Self { rank, rival, ..Self::default() }),
            _ => rows.remove(""),
        }
    }

    fn listings() -> Vec<ListedBy<Self>> {
        vec![ListedBy::new("rank", |squad: &Self| squad.rank)]
    }

    fn joins() -> Vec<Join<Self>> {
        let rival = |squad: &Self| [squad.rival.clone()];
        let joins = vec![
            Join::parts(scores, |squad: &mut Self, score| squad.scores.push(score)),
            Join::lookup(rival, |squad, _, rival: Squad| squad.rivals_scores = Some(rival.scores.len())),
            Join::lookup(|_| ["all".to_owned()], |squad, _, total: Total| squad.points_ever = Some(total.points)),
        ];
        if CODE == 1 { Vec::new() } else { joins }
    }

    fn permit(caller: &Caller, team: Option<&Team>) -> bool {
        team.is_some_and(|team| team.owner == caller.actor())
    }
}

/// All points ever scored, in shares, and a part from each team that is not dissolved.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct Total<const SHARES: u8 = 4> {
    points: i64,
    teams: u64,
}

impl<const SHARES: u8> Projection for Total<SHARES> {
    type Source = Player;
    const NAME: &str = "total";
    const SHARED: bool = true;

    fn project(event: &Recorded<Fact>, _: &Player, rows: &mut Rows<Self>) {
        match event.data {
            Fact::Scored { points, .. } => rows.update("all", move |total| total.points += points),
            Fact::Dissolved => rows.remove("all"),
            _ => {}
        }
    }

    fn joins() -> Vec<Join<Self>> {
        let teams = |event: &Recorded<Fact>, _: &Team, parts: &mut Parts<()>| match event.data {
            Fact::Ranked { .. } => parts.put("all", ()),
            _ => parts.remove("all"),
        };
        vec![
            Join::shares(SHARES, |total: &mut Self, share| total.points += share.points),
            Join::parts(teams, |total, ()| total.teams += 1),
        ]
    }
}

fn streams() -> App {
    App::new("league").aggregate::<Team>().aggregate::<Player>()
}

fn league() -> App {
    streams().projection::<Total>().projection::<Squad>()
}

async fn tell<A: Aggregate<Command = Fact>>(store: &Store, id: &str, fact: Fact) {
    store.execute::<A>(id, fact, Request::by(Caller::local())).await.unwrap();
}

async fn rank(store: &Store, team: &str, rank: i64, rival: &str) {
    tell::<Team>(store, team, Fact::Ranked { rank, rival: rival.into() }).await;
}

async fn score(store: &Store, player: &str, team: &str, points: i64) {
    tell::<Player>(store, player, Fact::Scored { team: team.into(), points }).await;
}

/// A plain fold of all that has been told.
#[derive(Default)]
struct Model {
    teams: BTreeMap<String, (i64, String)>,
    scores: BTreeMap<(String, String), i64>,
    points: i64,
}

impl Model {
    async fn change_at_random(&mut self, store: &Store, dice: &mut StdRng) {
        let [team, rival, player] = [4, 5, 6].map(|count| dice.random_range(0..count).to_string());
        let number = dice.random_range(-1..=2);
        match dice.random_range(0..8) {
            0 => {
                self.teams.remove(&team);
                tell::<Team>(store, &team, Fact::Dissolved).await;
            }
            1 => {
                self.scores.remove(&(team.clone(), player.clone()));
                tell::<Player>(store, &player, Fact::Left { team }).await;
            }
            2..=3 => {
                rank(store, &team, number, &rival).await;
                self.teams.insert(team, (number, rival));
            }
            _ => {
                score(store, &player, &team, number).await;
                *self.scores.entry((team, player)).or_default() += number;
                self.points += number;
            }
        }
    }

    fn by_rank(&self) -> Vec<Squad> {
        let scores = |team: &String| {
            let own = self.scores.iter().filter(|(key, _)| key.0 == *team);
            Vec::from_iter(own.map(|((_, player), points)| Score { player: player.clone(), points: *points }))
        };
        let squad = |(team, (rank, rival)): (&String, &(i64, String))| Squad {
            rank: *rank,
            rival: rival.clone(),
            scores: scores(team),
            rivals_scores: self.teams.contains_key(rival).then(|| scores(rival).len()),
            points_ever: Some(self.points),
        };
        let mut squads: Vec<_> = self.teams.iter().map(squad).collect();
        squads.sort_by_key(|squad| squad.rank);
        squads
    }

    async fn check(&self, stack: &Stack) {
        let listed = column(&stack.api.items("/views/squad?listing=rank&limit=2").await, "/data");
        assert_eq!(Value::from(listed), json!(self.by_rank()));
        let total = stack.api.get("/views/total/all").await.ok();
        assert_eq!(total["data"], json!({"points": self.points, "teams": self.teams.len()}));
    }
}

#[tokio::test]
async fn parts_lookups_and_shares_equal_a_plain_fold_also_after_a_rebuild() {
    for seed in 0..3 {
        let stack = Stack::new(league).await;
        let mut dice = StdRng::seed_from_u64(seed);
        let mut model = Model::default();
        for _ in 0..3 {
            for _ in 0..25 {
                model.change_at_random(&stack.store, &mut dice).await;
            }
            let mut records = stack.records().await;
            records.extend(records.clone());
            records.shuffle(&mut dice);
            let mut trouble = StdRng::seed_from_u64(dice.random());
            let faults = [Fault::dynamodb("ValidationException"), Fault::LostReply];
            stack.faults.rule(move |call| {
                let touches_rows =
                    call.table == "views" || call.operation == "TransactWriteItems" && call.body.contains("-views");
                (touches_rows && trouble.random_bool(0.15)).then(|| faults[trouble.random_range(0..2)].clone())
            });
            for batch in records.chunks(7) {
                stack.deliver(batch.to_vec()).await;
            }
            stack.faults.heal();
            stack.deliver(records).await;
            stack.settle().await;
            model.check(&stack).await;
        }
        assert!(stack.faults.injected() > 0 && !model.teams.is_empty());
        for view in ["squad", "total"] {
            BuildAdmin::of(&stack.store).start_rebuild(view, Default::default()).await.unwrap();
        }
        stack.settle().await;
        model.check(&stack).await;
        assert!(Health::of(&stack.store).check(None).await.unwrap().complete);
    }
}

#[tokio::test]
async fn a_lookup_shows_only_what_the_other_views_rule_allows() {
    let app = || league().allow_view::<Squad>(|ask| ask.caller.has_scope("scout") && ask.key == Some("b"));
    let stack = Stack::new(app).await;
    for (team, rival) in [("a", "b"), ("b", "b"), ("c", "no such/ key")] {
        rank(&stack.store, team, 1, rival).await;
    }
    score(&stack.store, "p", "b", 5).await;
    stack.relay().await;
    let seen = async |team: &str, scopes| {
        let row = stack.api.caller(team, scopes).get(&format!("/views/squad/{team}")).await.ok();
        json!([row["data"]["rivals_scores"], row["data"]["points_ever"]])
    };
    assert_eq!(seen("a", "").await, json!([null, null]));
    assert_eq!(seen("a", "scout").await, json!([1, null]));
    assert_eq!(seen("b", "").await, json!([1, null]));
    assert_eq!(seen("c", "scout").await, json!([null, null]));
    stack.api.caller("p", "").get("/views/squad/b").await.problem(403);
}

#[tokio::test]
async fn a_part_is_one_put_and_a_looked_up_row_is_read_once_and_never_copied() {
    let stack = Stack::new(league).await;
    for team in 0..40 {
        rank(&stack.store, &team.to_string(), team, "0").await;
    }
    stack.relay().await;
    tell::<Player>(&stack.store, "p", Fact::Boasted { team: "0".into(), bytes: 10 }).await;
    stack.faults.take_calls();
    stack.relay().await;
    let writes: Vec<_> =
        stack.faults.take_calls().into_iter().filter(|call| !call.is_read() && call.body.contains("-views")).collect();
    assert!(writes.len() == 1 && writes[0].is("PutItem", "views") && writes[0].body.len() < 1024, "{writes:?}");

    let page = stack.store.rows::<Squad>(Select::listing("rank"), &Caller::local()).await.unwrap();
    assert!(page.items.len() == 40 && page.items.iter().all(|row| row.data.rivals_scores == Some(1)));
    assert_eq!(stack.faults.take_calls().iter().filter(|call| call.is("GetItem", "views")).count(), 2);
}

#[tokio::test]
async fn a_crowd_is_spread_over_the_shares_of_a_total() {
    let stack = Stack::new(|| streams().projection::<Total<16>>()).await;
    for player in 0..200 {
        score(&stack.store, &player.to_string(), "a", 1).await;
    }
    let records = stack.records().await;
    let other = stack.another().await;
    tokio::join!(stack.deliver(records[..100].to_vec()), other.deliver(records[100..].to_vec()));
    stack.deliver(records).await;
    let total = stack.api.items("/views/total?prefix=all").await;
    assert_eq!(total, [json!({"key": "all", "version": 200, "data": {"points": 200, "teams": 0}})]);
    let changes = stack.scan("views").await.into_iter().filter(|item| item["sk"].as_s().unwrap().starts_with("p/"));
    let changes: Vec<u64> = changes.map(|item| item["v"].as_n().unwrap().parse().unwrap()).collect();
    assert!(changes.len() == 16 && changes.iter().all(|count| *count < 30), "{changes:?}");

    tell::<Player>(&stack.store, "0", Fact::Dissolved).await;
    stack.relay().await;
    let parked = ParkedAdmin::of(&stack.store).parked(10).await.unwrap();
    assert!(parked[0].parked.error.contains("can only update"), "{parked:?}");
}

#[tokio::test]
async fn min_version_waits_for_a_part_and_for_a_looked_up_view() {
    let stack = Stack::new(league).await;
    rank(&stack.store, "a", 1, "b").await;
    stack.relay().await;
    score(&stack.store, "p", "a", 5).await;
    let path = "/views/squad/a?stream=player-p&min_version=1";
    stack.faults.always(Fault::dynamodb("ValidationException"), |call| call.body.contains("total@1#"));
    stack.relay().await;
    let behind = stack.api.get(path).await.problem(503);
    assert_eq!(behind["detail"], "the view total has reached version 0 of player-p, not yet 1");
    stack.faults.heal();
    let (row, ()) = tokio::join!(stack.api.get(path), stack.settle());
    assert_eq!((&row.json["data"]["scores"][0]["points"], &row.json["data"]["points_ever"]), (&json!(5), &json!(5)));
    stack.api.get("/views/squad/a?stream=coach-c&min_version=1").await.problem(400);
}

#[tokio::test]
async fn a_version_that_adds_a_join_is_built_beside_the_old_one() {
    let stack = Stack::new(|| streams().projection::<Total>().projection::<Squad<1>>()).await;
    rank(&stack.store, "a", 1, "b").await;
    score(&stack.store, "p", "a", 5).await;
    stack.relay().await;
    let newer = stack.another_with(league().projection::<Squad<1>>()).await;
    assert_eq!(newer.api.get("/views/squad/a").await.ok()["data"]["scores"], json!([]));
    assert!(Health::of(&newer.store).status(10).await.unwrap().lag.is_empty());
    newer.tick().await;
    assert_eq!(newer.api.get("/views/squad/a").await.ok()["data"]["scores"], json!([{"player": "p", "points": 5}]));
    let in_place = GenerationAdmin::of(&newer.store).redo_stream("squad", &"team-a".parse().unwrap()).await;
    assert!(in_place.unwrap_err().to_string().contains("rebuild it whole"));
}

#[tokio::test]
async fn large_rows_end_a_page_early_and_too_many_parts_are_named() {
    let stack = Stack::new(league).await;
    let boast = async |player: &str, team: &str| {
        tell::<Player>(&stack.store, player, Fact::Boasted { team: team.into(), bytes: 300_000 }).await;
    };
    for team in 0..20 {
        rank(&stack.store, &team.to_string(), team, "").await;
        boast("p", &team.to_string()).await;
    }
    stack.relay().await;
    assert_eq!(stack.api.get("/views/squad?listing=rank").await.ok()["items"].as_array().unwrap().len(), 7);
    assert_eq!(column(&stack.api.items("/views/squad?listing=rank").await, "/data/rank"), Vec::from_iter(0..20));
    rank(&stack.store, "1", 1, "1").await;
    for player in 0..3 {
        boast(&player.to_string(), "1").await;
    }
    stack.relay().await;
    let problem = stack.api.get("/views/squad/1").await.problem(500);
    assert_eq!(problem["detail"], r#"the row "1" of squad is over the limit of 2 MiB with its lookups"#);
    for player in 0..8 {
        boast(&player.to_string(), "0").await;
    }
    stack.relay().await;
    let problem = stack.api.get("/views/squad/0").await.problem(500);
    assert!(problem["detail"].as_str().unwrap().contains("over the limit of 10000 parts or 2 MiB"), "{problem}");
}

#[test]
fn a_mistake_in_a_join_is_named() {
    for (app, mistake) in [
        (streams().projection::<Squad>(), "the view squad looks up total, which is not registered"),
        (streams().projection::<Total<1>>(), "may have 2 to 100 shares"),
        (
            App::new("league").aggregate::<Player>().projection::<Total>(),
            "the aggregate team is followed but not registered",
        ),
    ] {
        assert!(Domain::of(app).err().unwrap().contains(mistake), "{mistake}");
    }
}

#[tokio::test]
async fn the_tickets_example_joins_an_order_with_its_show_and_forgets_a_guest() {
    let (stack, shop, _) = crate::tickets::box_office().await;
    let ada = shop.api.caller("ada", "");
    ada.post("/orders/a/buy", crate::tickets::buying(2)).await.ok();
    stack.relay().await;
    ada.post("/orders/a/pay", json!({"card_token": "visa"})).await.ok();
    stack.relay().await;
    shop.api.post("/shows/tosca/reprice", json!({"price": 5000})).await.ok();
    stack.faults.take_calls();
    stack.relay().await;
    let written = stack.faults.take_calls().into_iter().filter(|call| call.is("PutItem", "views"));
    let written = BTreeSet::from_iter(written.map(|call| call.json()["Item"]["pk"]["S"].to_string()));
    assert_eq!(written, [r#""show-list@1#tosca""#.to_owned()].into());

    let page = ada.get("/views/order-page/a?stream=show-tosca&min_version=3").await.ok();
    assert_eq!((&page["data"]["total"], &page["data"]["show"]["price"]), (&json!(8000), &json!(5000)));
    shop.api.caller("bob", "").get("/views/order-page/a").await.problem(403);

    let guests = async || shop.api.get("/views/guest-list/tosca").await.ok()["data"]["guests"].take();
    assert_eq!(guests().await, json!([{"email": "ada@example.com", "seats": 2}]));
    ada.post("/subjects/customer-ada/forget", json!({})).await.ok();
    assert_eq!(guests().await, json!([{"email": {"forgotten": true}, "seats": 2}]));
    ada.get("/views/guest-list/tosca").await.problem(403);
}
