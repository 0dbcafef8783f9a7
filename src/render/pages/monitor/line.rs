//! One line that names the worst finding, for use as Slurm's reason for draining a node.

use crate::answers::check::{Checked, Finding, Severity};
use crate::render::printable;

/// The maximum length of the line in bytes, without the newline.
const LONGEST: usize = 200;

/// `sinfo -R` shows 20 characters, so a failure starts with its code.
pub(in crate::render::pages) fn of_check(checked: &Checked<'_>) -> String {
    let (report, policy) = (&checked.report, &checked.policy);
    let mut objections = report.objections(policy);
    if let Some(worst) = objections.next() {
        let mut head = named(worst);
        let is_other_cause = |other: &&Finding| other.likely_cause && other.code != worst.code;
        let cause = report.findings().iter().find(is_other_cause);
        if let Some(cause) = cause
            && !worst.pairs.is_empty()
        {
            head += &format!(", likely from {}", cause.code());
        }
        match objections.count() {
            0 => {}
            more => head += &format!(" (+{more} more)"),
        }
        return new(&head, &worst.summary);
    }
    let mut head = checked.standing().to_string();
    if let Some(worst) = report.findings().first()
        && worst.severity > Severity::Note
    {
        let allowed = if policy.allows(worst) { "allowed " } else { "" };
        head += &format!(", with {allowed}{}", named(worst));
    }
    new(&head, &checked.summary())
}

pub(in crate::render::pages) fn new(head: &str, sentence: &str) -> String {
    let mut line = printable(&format!("topo: {head}: {sentence}"));
    if line.len() > LONGEST {
        let end = (0..=LONGEST - "...".len()).rfind(|&end| line.is_char_boundary(end));
        line.replace_range(end.unwrap_or(0).., "...");
    }
    line + "\n"
}

fn named(finding: &Finding) -> String {
    match finding.concerns.as_str() {
        "" => finding.code().into(),
        devices => format!("{} on {devices}", finding.code()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::util::testing::seeded(256))]

        #[test]
        fn any_text_makes_one_short_line(head in any::<Vec<char>>(), rest in any::<Vec<char>>()) {
            let line = new(&String::from_iter(head), &String::from_iter(rest));
            let line = line.strip_suffix('\n').unwrap();
            assert!(line.len() <= LONGEST && !line.contains(char::is_control), "{line:?}");
        }
    }
}
