//! Courses and students. Each only keeps its side of an enrolment: the rule is in [`enrol`](crate::enrol).

use foldbook_core::prelude::*;
use std::collections::BTreeSet;

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Course {
    pub students: BTreeSet<String>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum CourseEvent {
    Admitted { student: String },
}

impl Aggregate for Course {
    const NAME: &str = "course";
    const COLLECTION: &str = "courses";
    type Command = ();
    type Internal = CourseEvent;
    type Event = CourseEvent;

    fn decide(&self, (): (), _: &Context<Self>) -> Decision<CourseEvent> {
        Ok(Vec::new())
    }

    fn decide_internal(&self, event: CourseEvent, _: &Context<Self>) -> Decision<CourseEvent> {
        Ok(vec![event])
    }

    fn evolve(&mut self, event: &Recorded<CourseEvent>) {
        let CourseEvent::Admitted { student } = &event.data;
        self.students.insert(student.clone());
    }
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Student {
    pub courses: BTreeSet<String>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum StudentEvent {
    Joined { course: String },
}

impl Aggregate for Student {
    const NAME: &str = "student";
    const COLLECTION: &str = "students";
    type Command = ();
    type Internal = StudentEvent;
    type Event = StudentEvent;

    fn decide(&self, (): (), _: &Context<Self>) -> Decision<StudentEvent> {
        Ok(Vec::new())
    }

    fn decide_internal(&self, event: StudentEvent, _: &Context<Self>) -> Decision<StudentEvent> {
        Ok(vec![event])
    }

    fn evolve(&mut self, event: &Recorded<StudentEvent>) {
        let StudentEvent::Joined { course } = &event.data;
        self.courses.insert(course.clone());
    }
}
