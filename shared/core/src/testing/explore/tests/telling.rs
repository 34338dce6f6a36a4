use super::{
    assert_has,
    desk::{Desk, Event, Flaw, with},
    failure, failure_of, moves_in,
};
use crate::testing::Exploration;

fn ends_each_job_once(flaw: Flaw) -> Exploration {
    with(flaw).at_rest(|world| {
        let count = |wanted: fn(&Event) -> bool| world.events::<Desk>().filter(|event| wanted(&event.data)).count();
        let ended = count(|event| matches!(event, Event::Printed { .. } | Event::Dropped));
        assert!(ended == count(|event| matches!(event, Event::Taken { .. })), "a job has ended twice");
    })
}

fn kept_moves(failure: &str) -> &str {
    failure.split_once(".replay(r#\"").unwrap().1.split_once("\"#)").unwrap().0
}

const RACE: &str = r#"
    {"send":{"by":"jwt:ada","to":"desk-a","command":"Take","body":{"author":"Ada","pages":1}}}
    {"step":{"saga":"checks","on":"desk-a"}}
    {"due":{"saga":"checks","on":"desk-a","timer":"limit"}}
    {"answer":{"effect":"printer","on":"desk-a","with":"printed"}}
"#;

#[test]
fn a_race_is_told_in_the_domains_words() {
    let failure = failure_of(|| ends_each_job_once(Flaw::DropsWhatIsPrinted).replay(RACE));
    let story = r#"
  1. jwt:ada sends Take {"author":"Ada","pages":1} to desk-a
       desk-a: Taken {"pages":1,"author":"Ada"}
  2. the saga checks on desk-a sends Check to desk-b
       refused, shut: it is not open
  3. at 2029-12-31T19:00:00.000Z, the timer limit of the saga checks on desk-a comes due, and can no longer be cancelled
  4. the effect printer on desk-a is answered "printed", and sends NotePrinted {"author":"Ada"} to desk-a
       desk-a: Printed {"author":"Ada"}
  5. the timer limit of the saga checks on desk-a sends Drop to desk-a
       desk-a: Dropped
"#;
    assert_has(&failure, &["an invariant fails at rest, at ", "tests/telling.rs:", "a job has ended twice", story]);
}

#[test]
fn a_failure_is_shrunk_and_its_moves_fail_until_the_flaw_is_gone() {
    let found = failure(ends_each_job_once(Flaw::DropsWhatIsPrinted));
    assert_eq!(moves_in(&found).len(), 5, "{found}");
    let again = failure_of(|| ends_each_job_once(Flaw::DropsWhatIsPrinted).replay(kept_moves(&found)));
    assert_eq!(moves_in(&again), moves_in(&found));
    assert!(ends_each_job_once(Flaw::None).replay(kept_moves(&found)).ends_with("nothing changes\n"));
}

#[test]
fn a_seed_gives_the_same_run_alone_and_among_others() {
    let found = failure(ends_each_job_once(Flaw::DropsWhatIsPrinted));
    let seed: u64 = found.split_once("Seed ").unwrap().1.split_once(' ').unwrap().0.parse().unwrap();
    assert_eq!(failure_of(|| ends_each_job_once(Flaw::DropsWhatIsPrinted).seeds(seed..seed + 1).run()), found);

    let moves_of = |seed| {
        format!("{:?}", Vec::from_iter(with(Flaw::None).trace(seed).moves.into_iter().map(|traced| traced.made)))
    };
    assert_eq!(moves_of(7), moves_of(7));
    assert_ne!(moves_of(7), moves_of(8));
}

#[test]
fn a_timer_waits_for_its_saga_and_one_that_is_cancelled_does_not_fire() {
    let lines = Vec::from_iter(RACE.trim().lines());
    for order in [[0, 2, 1, 3], [0, 1, 3, 2]] {
        let story = ends_each_job_once(Flaw::DropsWhatIsPrinted).replay(&order.map(|index| lines[index]).concat());
        assert!(!story.contains("comes due") && story.contains("was passed over, as it cannot be made"), "{story}");
    }
}

#[test]
fn a_timer_that_is_cancelled_on_its_way_is_tried_only_once() {
    let story = with(Flaw::IdleTimerWaits).replay(RACE);
    assert!(story.ends_with("sends Drop to desk-a\n       not yet, idle: it has no job\n"), "{story}");
}

#[test]
fn a_schedule_that_is_set_again_sends_what_it_owes_with_its_new_command() {
    let start = r#"
        {"send":{"by":"jwt:ada","to":"desk-a","command":"Take","body":{"author":"Ada","pages":1}}}
        {"answer":{"effect":"printer","on":"desk-a","with":"printed"}}
        {"due":{"saga":"checks","on":"desk-a","timer":"refill"}}
    "#;
    let tried = r#"{"step":{"saga":"checks","on":"desk-a","timer":"refill"}}"#;
    let set_again = r#"{"send":{"by":"jwt:ada","to":"desk-a","command":"Take","body":{"author":"Ada","pages":2}}}"#;
    for moves in [[start, tried, set_again], [start, set_again, tried]] {
        let story = with(Flaw::ScheduleWaits).accept_refusals("checks", ["full"]).replay(&moves.concat());
        assert_eq!(story.matches(r#"Refill {"pages":1}"#).count(), 1, "{story}");
        assert_has(&story, &["Refill {\"pages\":2} to desk-a\n       refused, full"]);
    }
}

#[test]
fn kept_moves_fail_if_a_refusal_leaves_all_their_work_untried() {
    let failure = failure_of(|| with(Flaw::NothingIsTaken).replay(RACE));
    assert_has(&failure, &["none of the moves was made", "Move 1 was passed over, as it is refused, no-paper"]);
    let the_refused_one = RACE.trim().lines().next().unwrap();
    assert_has(&with(Flaw::NothingIsTaken).replay(the_refused_one), &["as it is refused"]);
}

#[test]
fn kept_moves_that_are_out_of_date_or_damaged_fail() {
    for (old, new, expected) in [
        ("\"Take\"", "\"Fetch\"", "move 1 is out of date: there is no command desk/Fetch"),
        ("\"pages\"", "\"sheets\"", "move 1 is out of date: unknown field \"sheets\""),
        ("jwt:ada", "jwt:eve", "there is no caller jwt:eve"),
        ("desk-a", "table-a", "there is no aggregate table"),
        ("checks", "audits", "move 2 is out of date: there is no saga audits"),
        ("\"printed\"", "\"jammed\"", "move 4 is out of date: there is no answer \"jammed\""),
        ("\"timer\"", "\"timr\"", "the moves do not read"),
        ("\"due\"", "due", "the moves do not read: key must be a string at line 4"),
        ("limit", "lapse", "move 3 is out of date: nothing has set the timer lapse"),
        (RACE, r#"{"fall-behind":"table-a"}"#, "there is no aggregate table"),
        (RACE, " ", "there are no moves"),
    ] {
        assert_has(&failure_of(|| with(Flaw::None).replay(&RACE.replace(old, new))), &[expected]);
    }
}

#[test]
fn the_diagram_has_the_paths_that_were_seen() {
    let expected = r##"flowchart LR
  n1["desk/Check"]:::command
  n2["desk/Drop"]:::command
  n3["desk/NotePrinted"]:::command
  n4["desk/Open"]:::command
  n5["desk/Take"]:::command
  n6(["desk/Checked"]):::event
  n7(["desk/Dropped"]):::event
  n8(["desk/Opened"]):::event
  n9(["desk/Printed"]):::event
  n10(["desk/Taken"]):::event
  n11{{"checks"}}:::saga
  n12[["printer"]]:::effect
  n13[("load")]:::view
  n14[/"desk.done#60;#34;v1#34;#62;"/]:::message
  n1 --> n6
  n1 -. refused .-> n11
  n2 --> n7
  n3 --> n9
  n4 --> n8
  n5 --> n10
  n9 --> n11
  n9 --> n14
  n10 --> n11
  n10 --> n12
  n10 --> n13
  n11 --> n1
  n11 -. timer .-> n2
  n12 --> n3
  classDef command"##;
    assert_has(&with(Flaw::None).seeds(0..50).run().diagram(), &[expected]);
}
