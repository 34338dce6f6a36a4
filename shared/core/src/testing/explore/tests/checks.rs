use super::{
    assert_has,
    desk::{self, Command, Desk, Done, Event, Flaw, Load, Printer, Step, with},
    failure, failure_of, moves_in,
};
use crate::{
    prelude::*,
    testing::{World, explore, trace::START},
};
use std::time::Duration;

#[test]
fn a_sound_app_passes() {
    assert!(with(Flaw::None).seeds(0..100).run().to_string().starts_with("100 seeds have passed, with "));
}

#[test]
fn each_check_that_needs_no_code_finds_its_flaw_in_few_moves() {
    for (flaw, most_moves, expected) in [
        (
            Flaw::DecidePanics,
            1,
            &["the command desk/Take fails, at ", "tests/desk.rs:", "two pages", r#""pages":2"#][..],
        ),
        (Flaw::EvolvePanics, 1, &["the command desk/Take fails", "its event Taken", "does not fold", "a job"]),
        (Flaw::CommitIsTooLarge, 1, &["a commit holds at most 1000 events"]),
        (Flaw::DecideCounts, 1, &["`decide` for desk/Take is not deterministic"]),
        (Flaw::DecideGoesThroughAHashSet, 30, &["`decide` for desk/Take is not deterministic", "HashSet"]),
        (Flaw::EvolveCounts, 1, &["`evolve` for desk/Take is not deterministic"]),
        (Flaw::ReactCounts, 1, &["the saga checks is not deterministic"]),
        (Flaw::FieldIsSkipped, 1, &["a state of desk does not survive serde", "is a field skipped?"]),
        (Flaw::RefusalIsUnanswered, 3, &["a refusal of the saga checks is left unanswered", "shut: it is not open"]),
        (Flaw::TimerIsRefused, 5, &["left unanswered", r#"`.accept_refusals("checks", ["idle"])`"#]),
        (Flaw::SagaLoops, 6, &["does not come to rest", "over 32 commands have caused one another", "And so on."]),
        (Flaw::SagaSpreads, 6, &["does not come to rest", "still going after", "And so on."]),
        (Flaw::TimerLoops, 10, &["does not come to rest", r#"`.endless("checks", "limit")`"#]),
        (Flaw::BranchesShareATimer, 3, &["the saga checks fails", "two branches set the timer retry"]),
        (Flaw::ViewPanics, 1, &["the view load fails", "a row"]),
        (Flaw::RowIsTooLarge, 1, &["the view load fails", "over the limit of 350 KiB"]),
        (Flaw::JoinPanics, 3, &["the view load fails", "a lookup"]),
        (Flaw::JoinPanicsOnTheWay, 1, &["the view load fails", "a lookup"]),
        (Flaw::MessageIsTooLarge, 3, &["the publisher desk.done", "over the limit of 250 KiB"]),
    ] {
        let failure = failure(with(flaw));
        assert_has(&failure, expected);
        assert!((1..=most_moves).contains(&moves_in(&failure).len()), "{failure}");
    }
}

#[test]
fn a_decide_that_changes_over_time_is_found_when_the_first_seeds_are_run_again() {
    assert_has(&failure(with(Flaw::DecideChangesOverTime)), &["the run of seed 0 is not deterministic"]);
}

#[test]
fn what_is_said_to_be_meant_passes_and_nothing_else_does() {
    with(Flaw::TimerIsRefused).accept_refusals("checks", ["idle"]).seeds(0..100).run();
    assert_has(&failure(with(Flaw::TimerIsRefused).accept_refusals("checks", ["shut"])), &["left unanswered"]);
    assert_has(&failure(with(Flaw::TimerIsRefused).accept_refusals("printer", ["idle"])), &["left unanswered"]);
    with(Flaw::TimerLoops).endless("checks", "limit").seeds(0..30).run();
    assert_has(&failure(with(Flaw::TimerLoops).endless("checks", "other")), &["does not come to rest"]);
}

#[test]
fn an_event_type_that_is_never_reached_names_the_command_that_was_refused_and_why() {
    let failure = failure(with(Flaw::NothingIsTaken));
    let unreached = "no run has reached desk/Checked, desk/Dropped, desk/Printed, desk/Taken, desk/Take\n";
    assert_has(&failure, &[unreached, "desk/Take was never accepted", r"no-paper: the tray is\u{1b} empty"]);
    assert!(!failure.contains("desk/Open"), "{failure}");

    let names = ["desk/Checked", "desk/Dropped", "desk/Printed", "desk/Taken", "desk/Take"];
    names.into_iter().fold(with(Flaw::NothingIsTaken), |meant, name| meant.unreached(name)).seeds(0..5).run();
}

#[test]
fn what_would_leave_a_part_untried_is_refused() {
    assert_has(&failure(explore(desk::app())), &["never calls the effect printer"]);
    assert_has(&failure(with(Flaw::None).unreached("desk/Gone")), &["is none of desk/Checked"]);
    assert_has(&failure_of(|| with(Flaw::None).accept_refusals("chekcs", ["idle"])), &["has no saga"]);
    assert_has(&failure_of(|| with(Flaw::None).seeds(3..3).run()), &["needs a seed"]);
    assert_has(&failure_of(|| with(Flaw::None).moves(100_001)), &["1 to 100000 moves"]);
    let misspelt = with(Flaw::None).at_rest(|world| drop(world.answered::<Printer>("pritned")));
    assert_has(&failure(misspelt), &["the exploration has no answer pritned"]);
}

fn rows_are_current(world: &World) {
    for (id, desk) in world.states::<Desk>().into_iter().filter(|(_, desk)| desk.pages > 0) {
        assert_eq!(world.rows::<Load>().get(id).map(|row| row.pages), Some(desk.pages));
    }
}

fn no_desk_is_busy(world: &World) {
    assert!(world.states::<Desk>().values().all(|desk| !desk.is_busy));
}

#[test]
fn what_holds_at_rest_need_not_hold_on_the_way() {
    with(Flaw::None).at_rest(rows_are_current).at_rest(no_desk_is_busy).seeds(0..100).run();
    assert_has(&failure(with(Flaw::None).always(rows_are_current)), &["fails on the way", "fall behind on desk-"]);
    assert_eq!(moves_in(&failure(with(Flaw::None).always(no_desk_is_busy))).len(), 1);
}

#[test]
fn invariants_see_events_answers_and_messages_in_their_types() {
    let agree = |world: &World| {
        let printed = world.events::<Desk>().filter_map(|event| match &event.data {
            Event::Printed { author } => Some(author.clone()),
            _ => None,
        });
        let [mut printed, mut done] =
            [Vec::from_iter(printed), world.published::<Done>().into_iter().map(|done| done.author).collect()];
        printed.sort();
        done.sort();
        assert_eq!(printed, done);
        let taken = world.events::<Desk>().filter(|event| matches!(event.data, Event::Taken { .. }));
        assert_eq!(world.answered::<Printer>("printed").count(), taken.count());
    };
    with(Flaw::None).at_rest(agree).seeds(0..100).run();
    assert_has(
        &failure(with(Flaw::None).at_rest(|world| assert!(world.published::<Done>().len() < 2))),
        &["fails at rest"],
    );
    let no_third_page = with(Flaw::None).after_each::<Desk>(|_, desk| assert_ne!(desk.pages, 3));
    assert_has(&failure(no_third_page), &["fails after an event", r#"Taken {"pages":3,"#]);
}

#[test]
fn views_can_be_behind_on_a_streams_first_commit() {
    let has_a_row = |world: &World| {
        let firsts = world
            .events::<Desk>()
            .filter(|event| event.version.get() == 1 && matches!(event.data, Event::Taken { .. }));
        firsts.for_each(|event| assert!(world.rows::<Load>().contains_key(event.stream.id())));
    };
    assert_eq!(moves_in(&failure(with(Flaw::None).always(has_a_row))).len(), 2);
}

#[test]
fn at_rest_an_effects_answers_take_turns_over_all_streams() {
    let hands_it_on = explore(desk::app()).answer::<Printer>("jammed", |call, steps| {
        let again = Command::Take { pages: 1, author: Personal::new("Ada".into()) };
        steps.send::<Desk>("again", &format!("{}x", call.event.stream.id()), again);
    });
    let story = hands_it_on
        .answer::<Printer>("printed", |_, _| {})
        .replay(r#"{"send":{"by":"jwt:ada","to":"desk-a","command":"Take","body":{"author":"Ada","pages":1}}}"#);
    assert_has(&story, &[r#"on desk-a is answered "jammed""#, r#"on desk-ax is answered "printed""#]);
}

#[test]
fn timers_still_race_with_callers_when_a_schedule_is_far_behind() {
    let late = START + Duration::from_secs(3600);
    let takes_no_job_after_dropping_a_late_one = move |world: &World| {
        let mut events = world.events::<Desk>().filter(|event| event.stream.id() == "a" && event.time >= late);
        let mut comes = |wanted: fn(&Event) -> bool| events.find(|event| wanted(&event.data)).map(|event| event.time);
        let taken = comes(|event| matches!(event, Event::Taken { .. }));
        let dropped = comes(|event| matches!(event, Event::Dropped));
        assert!(taken == dropped || comes(|event| matches!(event, Event::Taken { .. })).is_none());
    };
    let app = desk::app().schedule::<Desk>("tidy", Schedule::new("* * * * *", "UTC"), "idle", Step::Drop);
    let exploration = desk::exploration(app, Flaw::None).moves(200).at_rest(takes_no_job_after_dropping_a_late_one);
    assert_has(&failure(exploration), &["an invariant fails at rest"]);
}

#[test]
fn two_effects_on_one_event_have_two_keys() {
    struct Copier;

    impl Effect for Copier {
        type Source = Desk;
        const NAME: &str = "copier";

        fn wants(event: &Event) -> bool {
            Printer::wants(event)
        }

        async fn run(&self, _: Call<Desk>) -> Result<Steps, EffectError> {
            unreachable!("an exploration calls no effect")
        }
    }
    let open = |call: &Call<Desk>, steps: &mut Steps| steps.send::<Desk>("open", &call.key, Command::Open);
    let story = explore(desk::app().effect(Copier))
        .answer::<Printer>("done", open)
        .answer::<Copier>("done", open)
        .replay(r#"{"send":{"by":"jwt:ada","to":"desk-a","command":"Take","body":{"author":"Ada","pages":1}}}"#);
    assert_eq!(story.matches(": Opened").count(), 2, "{story}");
}

#[test]
fn ten_times_the_moves_fold_about_ten_times_as_often() {
    let folds = |moves| {
        desk::FOLDS.set(0);
        with(Flaw::None).seeds(0..3).moves(moves).run();
        desk::FOLDS.get()
    };
    let short = folds(200);
    let long = folds(2000);
    assert!((5 * short..15 * short).contains(&long), "{short} and {long}");
}
