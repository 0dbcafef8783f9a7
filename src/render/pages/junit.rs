//! JUnit XML, which CI systems show as a list of tests.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::printable;

pub(super) enum Grade {
    Passed,
    Failed,
    Skipped,
}

pub(super) struct Entry {
    pub(super) name: String,
    pub(super) grade: Grade,
    pub(super) message: String,
}

pub(super) fn report(
    name: &str,
    suites: impl IntoIterator<Item = (&'static str, Vec<Entry>)>,
) -> String {
    let mut report = Report::new(name);
    for (title, cases) in suites.into_iter().filter(|(_, cases)| !cases.is_empty()) {
        let mut suite = TestSuite::new(title);
        suite.add_test_cases(cases.into_iter().map(|case| test_case(case, title)));
        report.add_test_suite(suite);
    }
    report.to_string().expect("writing to memory does not fail")
}

fn test_case(case: Entry, suite: &str) -> TestCase {
    let mut status = match case.grade {
        Grade::Passed => TestCaseStatus::success(),
        Grade::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Grade::Skipped => TestCaseStatus::skipped(),
    };
    // XML does not allow U+FFFE and U+FFFF, even when escaped.
    let [name, message] = [&case.name, &case.message]
        .map(|text| printable(text).replace(['\u{fffe}', '\u{ffff}'], ""));
    status.set_message(&message);
    let mut test = TestCase::new(name, status);
    test.set_classname(format!("topo.{suite}")).set_system_out(message);
    test
}
