//! A course has 30 places, and a student may take five courses.

use crate::courses::{Course, CourseEvent, Student, StudentEvent};
use foldbook_core::prelude::*;

/// Gives a student a place on the course.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Enrol {
    pub student: String,
}

impl JointDecision for Enrol {
    type Home = Course;
    const NAME: &str = "enrol";

    fn decide(&self, course: &Course, joint: &mut Joint) -> Result<(), Halt> {
        if course.students.contains(&self.student) {
            return Ok(());
        }
        if course.students.len() >= 30 {
            return Err(Refusal::new("course-full", "all 30 places are taken").into());
        }
        if joint.read::<Student>(&self.student)?.courses.len() >= 5 {
            return Err(Refusal::new("too-many-courses", "a student may take five courses").into());
        }
        let id = joint.stream.id();
        joint.send_internal::<Course>(id, CourseEvent::Admitted { student: self.student.clone() });
        joint.send_internal::<Student>(&self.student, StudentEvent::Joined { course: id.into() });
        Ok(())
    }

    fn permit(&self, ask: &Ask, _: &Course) -> Permit {
        (ask.caller.subject() == Some(&self.student)).into()
    }
}
