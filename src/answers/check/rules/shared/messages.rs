//! Turns the error lines of a text into findings, by the table of known messages.

use super::*;

/// The lines that a text holds, each with its row in the table of known messages.
pub(crate) fn quotes<'a>(
    case: &Case<'a>,
) -> impl Iterator<Item = (&'a Line, Option<&'static Message>)> {
    let logs = case.topology.snapshot.runs.iter().filter(|run| run.kind == RunKind::Log);
    logs.flat_map(Run::said).map(|line| (line, Message::of(&line.text)))
}

/// Each known message of a text is a failure that its owner has seen.
pub(crate) fn quoted(case: &Case<'_>) -> Vec<Finding> {
    let known = quotes(case).filter_map(|(line, message)| Some((line, message?)));
    let finding = |(line, message): (&Line, &Message)| {
        let code = Code::named(message.code?)?;
        let severity = if code == Code::DriverFailed { Severity::Warning } else { Severity::Fault };
        let finding = Finding::new(code, message.cause)
            .with_severity(severity)
            .because([format!("The text has: {}", line.text)])
            .advise(Remedy::Lasting, message.fix);
        let setting = setting::with(&NcclSetting::new(), message.setting);
        // The text does not say that the job has only one node.
        if setting.is_empty() || Switch::among(&setting).any(|switch| switch.real_fix.is_some()) {
            return Some(finding);
        }
        let costs = Switch::among(&setting).map(|switch| format!(" {}", switch.cost)).join("");
        let text = format!("Until then, this setting should help.{costs}");
        Some(finding.advise(Remedy::Workaround, text).run(setting::command(&setting)))
    };
    known.unique_by(|(_, message)| message.words).filter_map(finding).collect()
}

/// An error that no rule explains keeps the machine from being cleared. Beside a known one, it is
/// most likely a consequence.
pub(crate) fn unknown_errors(case: &Case<'_>) -> Option<Unknown> {
    let code = |message: Option<&Message>| message?.code;
    if let Some(code) = quotes(case).find_map(|(_, message)| code(message)) {
        let is_driver = Code::named(code) == Some(Code::DriverFailed);
        return is_driver.then(|| Unknown::gap("driver", "the driver did not start"));
    }
    let lines = quotes(case).filter(|(_, message)| message.is_none_or(|known| !known.is_harmless));
    let lines = lines.map(|(line, _)| &line.text).sorted_by_key(|text| text.contains("Traceback"));
    let quoted = words::some(non_empty(lines)?.iter().map(|text| format!("\"{text}\"")), 3);
    Some(Unknown::gap(
        "unknown-error",
        format!("the text has an error that topo does not know: {quoted}"),
    ))
}
